# What the tests of the agent and of the metrics run against, and the cluster benchmarks.
.PHONY: cluster-tools bench-cluster

test-rust: cluster-tools
cluster-tools:
	$(NEED) redis-server redis-server
	$(NEED) openssl openssl
	test -x target/tools/promtool || scripts/get-promtool target/tools/promtool

bench: bench-cluster
bench-cluster:
	$(NEED) redis-server redis-server
	mkdir -p target/bench
	$(CARGO) build --locked --release --package resilience-cli --package resilience-bench-cluster
	target/release/bench-cluster target/release/resilience target/bench/cluster.json
