# The demo: a C and a Python process that share one limit and one breaker, and then a server under
# three times its capacity.
DEMO_CLIENT := target/demo/client

$(DEMO_CLIENT): examples/demo/client.c include/resilience.h $(LIB_SHARED)
	@mkdir -p $(@D)
	$(CC) -std=c99 -Wall -Wextra -Werror -Iinclude -o $@ $< -L$(LIB_DIR) -lresilience -Wl,-rpath,$(LIB_DIR)

demo: $(DEMO_CLIENT)
	@$(PYTHON_ENV) $(PYTHON) examples/demo/demo.py $(DEMO_CLIENT)
	@$(PYTHON_ENV) $(PYTHON) examples/demo/overload.py
