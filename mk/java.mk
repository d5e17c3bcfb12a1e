# The Java binding: its JNI library, its jar, and their tests, package and benchmarks.
.PHONY: build-java tools-java

JAVA_OUT := $(CURDIR)/target/java
JAVA_JAR := $(JAVA_OUT)/maven/resilience.jar
JAVA_SOURCES := $(shell find bindings/java/src/main/java -name '*.java')
JNI_SOURCES := $(wildcard bindings/java/src/main/c/*.c)
# The folder is named as the JVM names the system.
JNI_PLATFORM := linux-$(patsubst x86_64,amd64,$(shell uname -m))
JNI_LIBRARY := $(JAVA_OUT)/native/$(JNI_PLATFORM)/libresilience-jni.so
JDK_INCLUDE = $(dir $(realpath $(shell command -v javac)))../include

# These runs are too short for the optimising compiler to pay.
MVN := MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC $$MAVEN_OPTS" mvn --batch-mode --quiet
JAVAC := javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -Xlint:all -Werror

tools-java:
	$(NEED) javac default-jdk-headless
	$(NEED) mvn maven

$(JAVA_OUT)/include/resilience_Native.h: bindings/java/src/main/java/resilience/Native.java | tools-java
	$(JAVAC) -h $(@D) -d $(JAVA_OUT)/header-classes -sourcepath bindings/java/src/main/java $<
	touch $@

$(JNI_LIBRARY): $(JNI_SOURCES) bindings/java/src/main/c/convert.h \
		$(JAVA_OUT)/include/resilience_Native.h $(LIB_STATIC)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Wmissing-prototypes -Werror -fPIC -fvisibility=hidden \
		-Iinclude -I$(JAVA_OUT)/include -I$(JDK_INCLUDE) -I$(JDK_INCLUDE)/linux \
		-shared -s -Wl,--exclude-libs,ALL,--gc-sections,-z,defs,-z,noexecstack \
		-o $@ $(JNI_SOURCES) $(LIB_STATIC) -lpthread -ldl -lm

build-java: $(JAVA_JAR)
$(JAVA_JAR): bindings/java/pom.xml $(JAVA_SOURCES) $(JNI_LIBRARY)
	$(MVN) --file $< -Dmaven.test.skip package
	touch $@
