# The usual jobs. CMakeLists.txt describes the build itself.
PREFIX ?= /usr/local
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
MAKEFLAGS += --no-print-directory
export SOFTBAND_BUILD := $(abspath $(BUILD))

configure = cmake -S . -B $(1) -G Ninja --log-level=WARNING $(CMAKE_FLAGS) $(2) >/dev/null
compile = $(call configure,$(BUILD)) && cmake --build $(BUILD) -j $(JOBS) --target $(1)
configure_unit = $(call configure,$(BUILD)/unit,-DSOFTBAND_SANITIZE=ON)
configure_fuzz = $(call configure,$(BUILD)/fuzz,-DSOFTBAND_FUZZ=ON -DCMAKE_C_COMPILER=clang)
compile_fuzz = $(configure_fuzz) && cmake --build $(BUILD)/fuzz -j $(JOBS) --target fuzzers
compile_tsan = $(call configure,$(BUILD)/tsan,-DSOFTBAND_TSAN=ON) && \
	cmake --build $(BUILD)/tsan -j $(JOBS) --target threaded

.PHONY: all demo test check fuzz soak tsan systems bench lint install uninstall deb clean
.PHONY: clang-demo test-programs sanitized lint-setup
.NOTPARALLEL:

all:
	@scripts/packages build
	@$(call compile,product)

demo:
	@scripts/packages build demo
	@$(call compile,product)
	@"$$SOFTBAND_BUILD/softband" demo

# ONLY="rping test_cm" picks the tests, or the rows, whose names contain one of the words.
test: test-programs sanitized
	@python3 tests/run.py $(ONLY)

# As `make lint clang-demo test`, but sooner: the rest fills the end-to-end tests' waits.
check: lint-setup test-programs
	@python3 tests/run.py --meanwhile "$(MAKE) sanitized clang-demo && python3 scripts/lint.py" $(ONLY)

# Link-time optimisation would double the time; `make systems` has it.
clang-demo:
	@scripts/packages fuzz
	@$(MAKE) demo BUILD=$(BUILD)/clang CMAKE_FLAGS="$(CMAKE_FLAGS) -DCMAKE_C_COMPILER=clang \
		-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=OFF"

# All that the end-to-end tests need.
test-programs:
	@scripts/packages build demo deb test fuzz
	@$(call compile,all)
	@$(compile_tsan)

sanitized:
	@$(configure_unit) && cmake --build $(BUILD)/unit -j $(JOBS)
	@$(compile_fuzz)

tsan:
	@scripts/packages build test
	@$(compile_tsan)
	@python3 tests/run.py test_races

soak:
	@scripts/packages build test
	@$(call compile,product soak_worker no_cross_memory)
	@python3 tests/soak/soak.py $(if $(MINUTES),--minutes $(MINUTES)) $(if $(SEED),--seed $(SEED)) \
		$(ONLY)

systems:
	@scripts/packages build demo test linux systems
	@$(call compile,all)
	@JOBS=$(JOBS) scripts/systems $(ONLY)

fuzz:
	@scripts/packages build fuzz
	@$(compile_fuzz)
	@python3 tests/fuzzing.py $(if $(SECONDS),--seconds $(SECONDS)) $(ONLY)

bench:
	@scripts/packages build bench linux
	@$(call compile,all)
	@python3 bench/run.py $(if $(ROUNDS),--rounds $(ROUNDS)) $(ONLY)

lint: lint-setup
	@python3 scripts/lint.py

lint-setup:
	@scripts/packages build test fuzz lint
	@$(call configure,$(BUILD))
	@$(configure_unit)
	@$(configure_fuzz)

# Through the environment, where a path needs no quoting.
install uninstall: export PREFIX := $(PREFIX)
install uninstall: export DESTDIR := $(DESTDIR)

install: all
	@scripts/install

uninstall:
	@scripts/install --undo

deb:
	@scripts/packages build deb
	@scripts/deb $(JOBS)

clean:
	rm -rf $(BUILD)
