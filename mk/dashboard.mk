# The agent's replies to Sentinel's dashboard, compared with those of Sentinel's own transport.
.PHONY: test-dashboard

DASHBOARD_OUT := $(CURDIR)/target/dashboard

$(DASHBOARD_OUT)/classpath: tests/dashboard/pom.xml | tools-java
	$(MVN) --file $< dependency:build-classpath -Dmdep.outputFile=$@
	touch $@

$(DASHBOARD_OUT)/Service.class: tests/dashboard/Service.java $(DASHBOARD_OUT)/classpath
	$(JAVAC) -cp "$$(cat $(DASHBOARD_OUT)/classpath)" -d $(@D) $<

test: test-dashboard
test-dashboard: $(DASHBOARD_OUT)/Service.class $(LIB_SHARED) build-debug
	$(NEED) ip iproute2
	$$([ $$(id -u) = 0 ] || echo sudo) env PATH="$$PATH:/usr/sbin" $(PYTHON_ENV) \
		$(LIMIT) unshare --net $(PYTHON) -B tests/dashboard/compare.py target/debug/resilience \
		"$(DASHBOARD_OUT):$$(cat $(DASHBOARD_OUT)/classpath)"
