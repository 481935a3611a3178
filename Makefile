# Shortcuts for CMake. PACKAGES=no leaves the system's packages alone.

BUILD ?= build
PACKAGES ?= yes
CMAKE_FLAGS ?=
# The interpreter of the Python tests. The default is an environment that is made on first use.
PYTHON ?= $$(.ci/python-environment)/python
PYTEST_FLAGS ?=
# Ninja would take two more jobs than cores, and each compiler needs up to a gigabyte.
JOBS ?= $(shell nproc)

.PHONY: all demo test test-python test-all bench deb clean configure

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target opcheck

demo: all
	@echo; echo '$$ $(BUILD)/opcheck --input cases/demo'
	@$(BUILD)/opcheck --input cases/demo; test $$? -eq 1
	@$(BUILD)/opcheck --input cases/demo --op GELU >/dev/null; test $$? -eq 1
	@echo; echo "opcheck found the faulty GELU in the demo dump, as it should."

test: configure
	cmake --build $(BUILD) -j $(JOBS) --target opcheck_tests
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure --no-tests=error

# Without flags, the tests run as two halves side by side. These folders take about half of the time.
FIRST_HALF = tests/python tests/project tests/accuracy
PYTEST = env OPCHECK=$(BUILD)/opcheck OMP_NUM_THREADS=1 "$(PYTHON)" -m pytest -q

test-python: configure
	@test "$(PACKAGES)" = no || scripts/install-packages chromium
	cmake -B $(BUILD) -DPython_EXECUTABLE="$$(command -v "$(PYTHON)")"
	cmake --build $(BUILD) -j $(JOBS)
ifdef PYTEST_FLAGS
	$(PYTEST) $(PYTEST_FLAGS)
else
	printf '%s\n' '$(FIRST_HALF)' 'tests $(addprefix --ignore=,$(FIRST_HALF))' | xargs -L 1 -P 2 $(PYTEST)
endif

# One after the other, since both build in the same folder.
test-all: test
	$(MAKE) test-python

bench: configure
	cmake --build $(BUILD) -j $(JOBS) --target opcheck_bench
	$(BUILD)/opcheck_bench

deb: all
	@test "$(PACKAGES)" = no || scripts/install-packages dpkg-dev file
	cd $(BUILD) && cpack

clean:
	rm -rf $(BUILD)

configure:
	@test "$(PACKAGES)" = no || scripts/install-packages
	@if test ! -f $(BUILD)/CMakeCache.txt; then cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS); \
	 elif test -n "$(CMAKE_FLAGS)" || test ! -f $(BUILD)/cmake_install.cmake; then cmake -S . -B $(BUILD) $(CMAKE_FLAGS); fi
