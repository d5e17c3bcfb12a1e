# The Java binding: its JNI library, its jar, and their tests, package and benchmarks.
.PHONY: tools-java build-java test-java test-java-dist lint-java bench-java

JAVA_OUT := $(CURDIR)/target/java
JAVA_JAR := $(JAVA_OUT)/maven/resilience.jar
STARTER := resilience-spring-boot-starter
STARTER_JAR := $(JAVA_OUT)/starter/$(STARTER).jar
JAVA_SOURCES := $(shell find bindings/java/src/main/java -name '*.java')
STARTER_SOURCES := $(shell find bindings/java/starter/src/main -type f)
JNI_SOURCES := $(wildcard bindings/java/src/main/c/*.c)
JNI_LIBRARY := $(JAVA_OUT)/native/$(LOCAL_PLATFORM)/libresilience-jni.so
JDK_INCLUDE = $(dir $(realpath $(shell command -v javac)))../include

# These runs are too short for the optimising compiler to pay. Maven gets a cache of its own,
# because the test of the package must not find an older copy there.
MAVEN_CACHE := $(JAVA_OUT)/repository
MVN := env MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC $$MAVEN_OPTS" \
	mvn --batch-mode --quiet -Dmaven.repo.local=$(MAVEN_CACHE)
JAVAC := javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -Xlint:all -Werror

tools-java:
	$(NEED) javac default-jdk-headless
	$(NEED) mvn maven

$(JAVA_OUT)/include/resilience_Native.h: bindings/java/src/main/java/resilience/Native.java | tools-java
	$(JAVAC) -h $(@D) -d $(JAVA_OUT)/header-classes -sourcepath bindings/java/src/main/java $<
	touch $@

$(JNI_LIBRARY): $(JNI_SOURCES) $(wildcard bindings/java/src/main/c/*.h) \
		$(JAVA_OUT)/include/resilience_Native.h $(LIB_STATIC)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Wmissing-prototypes -Werror -fPIC -fvisibility=hidden \
		-Iinclude -I$(JAVA_OUT)/include -I$(JDK_INCLUDE) -I$(JDK_INCLUDE)/linux \
		-shared -s -Wl,--exclude-libs,ALL,--gc-sections,-z,defs,-z,noexecstack \
		-o $@ $(JNI_SOURCES) $(LIB_STATIC) -lpthread -ldl -lm

build-java: $(JAVA_JAR) $(STARTER_JAR)
$(STARTER_JAR): bindings/java/starter/pom.xml $(STARTER_SOURCES) $(JAVA_JAR)
	$(MVN) --file bindings/java/modules.xml -Dmaven.test.skip package
	touch $@
$(JAVA_JAR): bindings/java/pom.xml $(JAVA_SOURCES) $(JNI_LIBRARY)
	$(MVN) --file $< -Dmaven.test.skip package
	touch $@

test: test-java test-java-dist
test-java: $(STARTER_JAR) conformance
	rm -f $(JAVA_OUT)/maven/jvm.log
	$(LIMIT) $(MVN) --file bindings/java/modules.xml test
	test -s $(JAVA_OUT)/maven/jvm.log && ! grep -E '(WARNING|Warning)( in|:)' $(JAVA_OUT)/maven/jvm.log
test-java-dist: test-packages-java
	rm -rf $(MAVEN_CACHE)/resilience
	$(LIMIT) tests/java/check-package $(TEST_PACKAGES) $(VERSION) $(MVN)

# $(call publish_jar,ARTIFACT,JAR,FOLDER,OUT) puts a jar, its sources and its POM in OUT/maven.
define publish_jar
	grep -qx '  <version>$(VERSION)</version>' $3/pom.xml || \
		{ echo "$3/pom.xml is not at version $(VERSION)."; exit 1; }
	release=$4/maven/resilience/$1/$(VERSION)/$1-$(VERSION) && \
		install -D -m 644 $2 $$release.jar && install -m 644 $3/pom.xml $$release.pom && \
		jar --create --file $$release-sources.jar -C $3/src/main/java . && \
		for file in $$release.jar $$release.pom $$release-sources.jar; do \
			sha1sum $$file | cut -c -40 >$$file.sha1; done
endef

# $(call publish_jars,OUT) follows the packing of the base jar in mk/dist.mk.
define publish_jars
	$(call publish_jar,resilience,$1/resilience-$(VERSION).jar,bindings/java,$1)
	$(call publish_jar,$(STARTER),$(STARTER_JAR),bindings/java/starter,$1)
endef

JAVA_BENCH := $(JAVA_OUT)/bench
$(JAVA_BENCH)/classpath: benches/java/pom.xml $(wildcard benches/java/src/*/*.java) $(STARTER_JAR)
	rm -rf $(JAVA_BENCH)
	$(MVN) --file $< -Dresilience.jar=$(JAVA_JAR) -Dstarter.jar=$(STARTER_JAR) \
		compile dependency:build-classpath

bench: bench-java
bench-java: $(JAVA_BENCH)/classpath
	mkdir -p target/bench
	java -cp $(JAVA_BENCH)/classes:$$(cat $<) -Dcsp.sentinel.log.dir=$(JAVA_BENCH)/logs \
		-DEAGLEEYE.LOG.PATH=$(JAVA_BENCH)/logs resilience.Table target/bench/java.json

# Maven compiles the library, its tests and the benchmarks with -Xlint:all -Werror.
lint: lint-java
lint-java: $(JAVA_BENCH)/classpath
	$(JAVAC) -cp $(JAVA_JAR) -d $(JAVA_OUT)/lint tests/mixed/Worker.java examples/java/src/main/java/*.java
