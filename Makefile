TOOLS := $(CURDIR)/.tools
GOLANGCI_LINT := $(TOOLS)/golangci-lint-2.12.2/bin/golangci-lint
# Findings are cached with their paths, so a cache that two checkouts share gives false ones.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache
NATS := $(TOOLS)/nats-v0.5.0/nats
TEMPORAL := $(TOOLS)/temporal-1.7.0/bin/temporal
RESTATE := $(TOOLS)/restate-1.7.12/restate-server
DEPLOY_TOOLS := $(TOOLS)/helm-4.2.0-compose-5.5.1/bin
TSC := $(TOOLS)/typescript-7.1.2/node_modules/.bin/tsc
ASYNCAPI := $(TOOLS)/asyncapi-specs-6.11.1/node_modules/@asyncapi/specs
RELEASED := 489841f
RELEASED_BIN := $(TOOLS)/belay-$(RELEASED)/bin
JS_EXAMPLE := examples/js/node_modules/.package-lock.json

PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64

# The race detector needs a C compiler.
RACE := $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

# With the race detector, these would take two cores over twenty minutes. So they run
# without it, and RACED_SCENARIOS a second time with it. `make test RACED_SCENARIOS=.` races all scenarios.
# The longest come first, so that no core waits at the end.
SLOW_PACKAGES := $(addprefix github.com/belay-run/belay/,e2e/scenarios e2e/agents services/cli e2e/sandbox e2e/chaos e2e/browser e2e/httpapi e2e/upgrade e2e/deploy e2e/install internal/thread e2e/monitoring e2e/natscli internal/policy e2e/examples e2e/tutorial internal/schema)
RACED_SCENARIOS := ^TestAStop|Steer

# Outside CI, a test skips when its tool could not be installed. In CI, that is a failure.
OPTIONAL = $(if $(filter true,$(CI)),,|| echo "make: $(1) could not be installed, so the tests that need it are skipped")

.PHONY: build dist generate demo test test-claude test-agents test-upgrade simulate plant chaos fuzz bench soak screenshots lint clean

build: ## Build the five programs into bin/
	go build -o bin/ ./services/...

dist: ## Build an archive for each of PLATFORMS into dist/, named for VERSION or the git tag
	CGO_ENABLED=0 GOFLAGS=-trimpath scripts/dist.sh dist $(PLATFORMS)

generate: ## Write docs/reference from the code
	@# The documents are made from the notes.
	BELAY_GENERATE=1 go test -count=1 -run TestGeneratedNotes ./internal/schema
	BELAY_GENERATE=1 go test -count=1 -run TestGenerated ./internal/schema ./internal/reference ./services/cli ./services/projection/internal/httpapi \
		./services/execution/internal/toolserver ./e2e/agents

demo: build ## Run a shell command through an approval, a restart and a Stop
	scripts/demo.sh

test: build ## Run every test but those with Claude, and the extras of test-agents
	@scripts/install-agents.sh $(TOOLS) codex opencode gemini qwen $(call OPTIONAL,a real agent)
	@$(MAKE) --no-print-directory $(NATS) $(call OPTIONAL,the nats CLI)
	@$(MAKE) --no-print-directory $(DEPLOY_TOOLS) $(call OPTIONAL,helm or docker-compose)
	@$(MAKE) --no-print-directory $(ASYNCAPI) $(JS_EXAMPLE) $(call OPTIONAL,a package from npm)
	$(if $(RACE),,@echo "make: there is no C compiler, so the race detector is skipped")
	go build $(RACE) -o $(TOOLS)/test-bin/ ./services/...
	BELAY_BIN=$(TOOLS)/test-bin scripts/test.sh $(RACE) $$(go list work | grep -vxF $(SLOW_PACKAGES:%=-e %))
	BELAY_BIN=$(TOOLS)/test-bin scripts/test.sh $(RACE) -run '$(RACED_SCENARIOS)' ./e2e/scenarios
	BELAY_BIN=$(CURDIR)/bin BELAY_NATS_CLI=$(NATS) BELAY_DEPLOY_TOOLS=$(DEPLOY_TOOLS) scripts/test.sh $(SLOW_PACKAGES)
	@# One build serves both: its planted faults are off unless one is chosen.
	go run ./e2e/cmd/plant -quick -keep $(TOOLS)/simulation
	@# A count, as a time would have a faster machine try seeds that no one has run before.
	go run ./e2e/cmd/simulate -histories 2500 -program $(TOOLS)/simulation/simulation

test-claude: ## Run the tests with Claude, whose package is not open source
	scripts/install-agents.sh $(TOOLS) claude codex-namesake
	CI=true scripts/test.sh -tags claude -run 'Claude|Namesake|TestPresets/claude' ./e2e/agents

test-agents: $(RELEASED_BIN)/belay ## Run every test with a real agent: those with Claude, and the slow extras that make test leaves out
	scripts/install-agents.sh $(TOOLS) codex opencode gemini qwen claude codex-namesake
	CI=true scripts/test.sh -tags claude,released,slow ./e2e/agents -agents.all -agents.released $(RELEASED_BIN)

test-upgrade: $(RELEASED_BIN)/belay ## Upgrade a working deployment of the released commit, by the changelog's steps
	BELAY_RELEASED_BIN=$(RELEASED_BIN) scripts/test.sh -tags released -run Released ./e2e/upgrade

simulate: ## Simulate 100,000 histories, or as many as HISTORIES; or show each step of one SEED
	go run ./e2e/cmd/simulate $(if $(SEED),-replay $(SEED)) $(if $(HISTORIES),-histories $(HISTORIES)) $(if $(FROM),-from $(FROM)) $(if $(ALL),-all)

plant: ## Plant faults in Belay, one at a time, and see the simulation catch each
	go run ./e2e/cmd/plant

chaos: ## Break a real cluster for 30 minutes, or FOR as long as given
	go test ./e2e/chaos -v -count=1 -timeout 0 -chaos.for $(or $(FOR),30m) $(if $(SEED),-chaos.seed $(SEED))

fuzz: ## Fuzz each parser for 10 seconds, or FOR as long as given
	scripts/fuzz.sh $(FOR)

bench: ## Measure Belay against its targets and draw the docs' chart; ONLY some benchmarks, or as JSON=1
	@command -v temporal >/dev/null || $(MAKE) --no-print-directory -s $(TEMPORAL) >&2 || echo "make: Temporal could not be installed with micromamba" >&2
	@$(MAKE) --no-print-directory -s $(RESTATE) >&2 || echo "make: Restate could not be installed with npm" >&2
	@scripts/install-agents.sh $(TOOLS) codex gemini >&2 || echo "make: a real agent could not be installed, so it is not measured" >&2
	@mkdir -p bin
	@BELAY_RESTATE=$(or $(BELAY_RESTATE),$(RESTATE)) BELAY_TEMPORAL=$(or $(BELAY_TEMPORAL),$(TEMPORAL)) go run ./e2e/cmd/bench --save bin/bench.txt --chart docs/performance.svg $(if $(JSON),--json) $(if $(ONLY),--only '$(value ONLY)')

soak: ## Look for leaks under mixed load for an hour, or FOR as long as given
	go test -tags soak ./e2e/bench -v -count=1 -timeout 0 -run TestSoak -soak.for $(or $(FOR),1h)

screenshots: ## Save pictures of the console's pages in bin/screenshots, or INTO a folder
	go test -tags screenshots -count=1 -run Screenshots ./e2e/browser -screenshots $(abspath $(or $(INTO),bin/screenshots))

lint: $(GOLANGCI_LINT) $(TSC) $(JS_EXAMPLE) ## Run golangci-lint and go vet, and check the types of the JavaScript
	$(GOLANGCI_LINT) run ./...
	cd e2e && $(GOLANGCI_LINT) run --build-tags claude,released,restate,screenshots,simulation,slow,soak,temporal ./...
	go vet work
	@# The workspace hides what the root module's go.mod lacks.
	GOWORK=off go build ./...
	@# Nothing that this compiles is run, and without optimising it takes less time.
	GOOS=darwin go vet -gcflags="all=-N -l" ./services/execution/... ./services/cli/internal/screen
	GOOS=windows go vet -gcflags="all=-N -l" ./services/cli/cmd/belay
	$(TSC) -p services/projection/internal/console
	$(TSC) -p examples/js

clean:
	rm -rf bin dist examples/js/node_modules $(TOOLS)

# Compiling it takes two cores two minutes.
$(GOLANGCI_LINT):
	{ command -v micromamba >/dev/null && micromamba create -y -q -p $(TOOLS)/golangci-lint-2.12.2 -c conda-forge golangci-lint=2.12.2; } || \
		GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2

# A shallow clone lacks the commit.
$(RELEASED_BIN)/belay:
	mkdir -p $(@D) $(@D).src
	git archive -o $(@D).tar $(RELEASED)
	tar -xf $(@D).tar -C $(@D).src
	cd $(@D).src && go build -buildvcs=false -o $(@D)/ ./services/...
	rm -r $(@D).tar $(@D).src

$(NATS):
	GOBIN=$(@D) go install github.com/nats-io/natscli/nats@v0.5.0

$(TEMPORAL):
	micromamba create -y -q -p $(TOOLS)/temporal-1.7.0 -c conda-forge temporalio-cli=1.7.0

# The package's install script would report the download. Its launcher is left out too,
# as a SIGKILL of that would leave the server running.
$(RESTATE):
	mkdir -p $(@D)
	cd $(@D) && echo '{"private": true}' >package.json && npm install --ignore-scripts --no-audit --no-fund --loglevel=error @restatedev/restate-server@1.7.12
	ln $(@D)/node_modules/@restatedev/restate-server-*/bin/restate-server $@

$(DEPLOY_TOOLS):
	{ command -v helm && command -v docker-compose; } >/dev/null || \
		micromamba create --quiet --yes --prefix $(@D) -c conda-forge kubernetes-helm=4.2.0 docker-compose=5.5.1

$(TSC):
	mkdir -p $(TOOLS)/typescript-7.1.2
	cd $(TOOLS)/typescript-7.1.2 && echo '{"private": true}' >package.json && npm install --no-audit --no-fund --loglevel=error typescript@7.1.2

$(ASYNCAPI):
	mkdir -p $(TOOLS)/asyncapi-specs-6.11.1
	cd $(TOOLS)/asyncapi-specs-6.11.1 && echo '{"private": true}' >package.json && npm install --no-audit --no-fund --loglevel=error @asyncapi/specs@6.11.1

$(JS_EXAMPLE): examples/js/package-lock.json
	cd examples/js && npm ci --no-audit --no-fund --loglevel=error
