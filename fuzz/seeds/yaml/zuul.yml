zuul:
  ribbonIsolationStrategy: THREAD
  threadPool: {useSeparateThreadPools: false, threadPoolKeyPrefix: gw}
  eureka.shop.semaphore.maxSemaphores: 5
  routes:
    shop: /shop/**
    files: {url: "http://files"}
ribbon.ReadTimeout: 300
hystrix.threadpool.RibbonCommand.coreSize: 7
