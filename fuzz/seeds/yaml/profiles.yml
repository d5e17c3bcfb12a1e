spring.profiles: {active: "${STAGE:prod}", group: {prod: [eu]}}
small: &small {core-size: 2, maxQueueSize: 0x10}
hystrix:
  command:
    "[Pay#take(Id)]":
      execution.timeout.enabled: off
      groupKey: pay
  threadpool:
    pay: {<<: *small, maximumSize: "${small.core-size}"}
    default: *small
---
spring.config.activate.on-profile: eu & !(dev | qa)
hystrix.command.default.circuitBreaker.errorThresholdPercentage: 20
