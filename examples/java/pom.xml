<?xml version="1.0" encoding="UTF-8"?>
<!-- After `make dist-java`, `mvn compile` builds it. Elsewhere, add -Dresilience.dist=DIR. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>quotes</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <resilience.dist>${project.basedir}/../../dist</resilience.dist>
  </properties>

  <repositories>
    <repository>
      <id>libresilience</id>
      <url>file://${resilience.dist}/maven</url>
    </repository>
  </repositories>

  <dependencies>
    <dependency>
      <groupId>resilience</groupId>
      <artifactId>resilience</artifactId>
      <version>0.1.0</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
      </plugin>
    </plugins>
  </build>
</project>
