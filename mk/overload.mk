# Overload control beside Netflix's concurrency-limits in virtual time, and on real sockets. Its
# goals are among the Rust tests.
.PHONY: bench-overload bench-overload-cost bench-overload-sockets lint-overload

NETFLIX := target/overload
# The random scenarios of the table. Give another number to draw others.
OVERLOAD_DRAW ?= 31000000

$(NETFLIX)/classpath: benches/overload/netflix/pom.xml benches/overload/netflix/Netflix.java | tools-java
	$(MVN) --file $< dependency:build-classpath -Dmdep.outputFile=$(CURDIR)/$@
	$(JAVAC) -cp $$(cat $@) -d $(NETFLIX) benches/overload/netflix/Netflix.java

bench-overload: $(NETFLIX)/classpath
	$(CARGO) run --locked --release --package resilience-bench-overload -- \
		$(OVERLOAD_DRAW) $(NETFLIX):$$(cat $<)

bench-overload-cost:
	$(CARGO) run --locked --release --package resilience-bench-overload -- cost

bench-overload-sockets: $(VENV)/installed/bindings/python/requirements.txt $(LIB_SHARED)
	RESILIENCE_LIBRARY=$(LIB_SHARED) PYTHONPATH=$(CURDIR)/bindings/python/src:$(CURDIR)/examples/demo \
		$(VENV)/bin/python benches/overload/sockets.py

lint: lint-overload
lint-overload: $(NETFLIX)/classpath
