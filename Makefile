# Shortcuts round CMake. PACKAGES=no leaves the system's packages alone.

BUILD ?= build
PACKAGES ?= yes
CMAKE_FLAGS ?=
# Ninja would take two more jobs than cores, and each compiler needs up to a gigabyte.
JOBS ?= $(shell nproc)

.PHONY: all demo test bench deb clean configure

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
