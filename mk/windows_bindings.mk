# The conformance suite under Wine, through the packages for Python, Go and Java.
.PHONY: test-windows-python test-windows-go test-windows-java

test-windows: test-windows-python test-windows-go test-windows-java

WINDOWS_PYTHON := target/tools/windows-python
WINDOWS_JDK := target/tools/windows-jdk
# With Python 3.12, pip hangs under Wine 8.
$(eval $(call conda,windows-python,--platform win-64 python=3.11 pytest pytest-timeout))
$(eval $(call conda,windows-jdk,--platform win-64 openjdk=21))

# From Linux, micromamba puts pip and pytest where a Python for Linux would look.
WINDOWS_SITE := $(WINDOWS_PACKAGES)/site-packages
# Under Wine it cannot start with a file for its output, so it gets a pipe.
WINE_PYTHON := PYTHONPATH='$(WINDOWS_SITE);$(WINDOWS_PYTHON)/lib/python3.11/site-packages' \
	$(LIMIT) bash -c '"$$@" &> >(cat)' - $(WINE) $(WINDOWS_PYTHON)/python.exe
test-windows-python: $(WINDOWS_PYTHON)/conda-meta/history windows-packages-python conformance tools-windows
	rm -rf $(WINDOWS_SITE)
	$(WINE_PYTHON) -m pip install --quiet --no-index --target $(WINDOWS_SITE) $(WINDOWS_PACKAGES)/*.whl
	$(LIMIT) $(WINE) $(WINDOWS_SITE)/bin/resilience.exe check examples/c/rules.toml
	$(WINE_PYTHON) -m pytest --quiet $(addprefix bindings/python/tests/,\
		test_conformance.py test_conformance_calls.py test_async.py \
		test_seats.py::test_time_in_the_queue_is_no_part_of_the_timeout)

# The tests are compiled beside a copy of the module, and run where they find the suite.
WINDOWS_GO := $(CURDIR)/$(WINDOWS_PACKAGES)/go-tests
test-windows-go: windows-packages-go conformance tools-windows | $(GO_TOOL)
	rm -rf $(WINDOWS_GO) && cp -R $(WINDOWS_PACKAGES)/resilience-go $(WINDOWS_GO)
	cp bindings/go/*_test.go $(WINDOWS_GO)
	$(GO_PLAIN) GOOS=windows GOARCH=amd64 CC=$(WINDOWS_CC) go test -C $(WINDOWS_GO) -vet=off -c -o tests.exe
	cd bindings/go && $(LIMIT) $(WINE) $(WINDOWS_GO)/tests.exe -test.run 'Conformance|Seat'

JUNIT_VERSION := 1.14.5
JUNIT := target/tools/junit-platform-console-standalone-$(JUNIT_VERSION).jar
$(JUNIT): | tools-java
	$(MVN) org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -DoutputDirectory=$(@D) \
		-Dartifact=org.junit.platform:junit-platform-console-standalone:$(JUNIT_VERSION)

# The JVM cannot delete its copy of the library, and must delete the one of an earlier JVM.
WINDOWS_JAR := $(WINDOWS_PACKAGES)/resilience-$(VERSION).jar
WINDOWS_JAVA := $(WINDOWS_PACKAGES)/java-tests
WINDOWS_JAVA_TESTS := ConformanceTest ProtectedCallsTest SeatTest
test-windows-java: $(WINDOWS_JDK)/conda-meta/history $(JUNIT) windows-packages-java conformance tools-windows
	rm -rf $(WINDOWS_JAVA)
	install -D /dev/null $(WINDOWS_JAVA)/tmp/resilience-jni1/resilience-jni.dll
	touch --date yesterday $(WINDOWS_JAVA)/tmp/resilience-jni1
	javac -d $(WINDOWS_JAVA) --release 17 -encoding UTF-8 -cp $(WINDOWS_JAR):$(JUNIT) \
		-sourcepath bindings/java/src/test/java \
		$(WINDOWS_JAVA_TESTS:%=bindings/java/src/test/java/resilience/%.java)
	$(LIMIT) $(WINE) $(WINDOWS_JDK)/Library/lib/jvm/bin/java.exe -XX:TieredStopAtLevel=1 \
		-XX:+UseSerialGC -Djava.security.properties=tests/windows/java.security \
		-Dresilience.native.tmpdir=$(WINDOWS_JAVA)/tmp -cp '$(WINDOWS_JAVA);$(WINDOWS_JAR);$(JUNIT)' \
		org.junit.platform.console.ConsoleLauncher execute --disable-banner --details summary \
		--fail-if-no-tests $(WINDOWS_JAVA_TESTS:%=--select-class resilience.%)
	test ! -e $(WINDOWS_JAVA)/tmp/resilience-jni1
