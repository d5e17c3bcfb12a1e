<?xml version="1.0" encoding="UTF-8"?>
<!-- It only names what Netflix.java needs. `make bench-overload` runs that. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>resilience</groupId>
  <artifactId>resilience-overload-peers</artifactId>
  <version>0</version>

  <dependencies>
    <dependency>
      <groupId>com.netflix.concurrency-limits</groupId>
      <artifactId>concurrency-limits-core</artifactId>
      <version>0.5.4</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-nop</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
