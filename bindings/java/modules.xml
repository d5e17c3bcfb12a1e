<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds the base jar and the starter in one run of Maven. It is not published. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>resilience</groupId>
  <artifactId>modules</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <modules>
    <module>pom.xml</module>
    <module>starter</module>
  </modules>
</project>
