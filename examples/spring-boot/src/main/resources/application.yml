# Both blocks are as Sentinel and Hystrix had them.
spring.cloud.sentinel.datasource:
  flow.file:
    file: classpath:flow.json
    rule-type: flow
  hot.file:
    file: classpath:hot.json
    rule-type: param-flow

hystrix:
  command:
    default:
      execution.isolation.thread.timeoutInMilliseconds: ${TIMEOUT_MS:3000}
    stock:
      circuitBreaker:
        requestVolumeThreshold: 3
        sleepWindowInMilliseconds: 60000
      metrics.rollingStats.timeInMilliseconds: 60000

stock.url: http://localhost:8081
management.endpoints.web.exposure.include: health, metrics
management.endpoint.health.show-details: when-authorized
