version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - gochecksumtype
    - gocritic
    - gosec
    - lll
    - nilerr
    - noctx
    - nolintlint
    - revive
    - sloglint
    - thelper
    - unparam
  settings:
    depguard:
      rules:
        contracts:
          files: ["**/contracts/**", "!$test"]
          deny:
            - {pkg: github.com/belay-run/belay, desc: contracts imports nothing of ours}
        state-machine:
          list-mode: strict
          files: ["**/internal/thread/**", "!$test"]
          allow: [cmp$, crypto/sha256$, encoding/hex$, fmt$, iter$, maps$, slices$, strconv$, strings$, time$, github.com/belay-run/belay/contracts$, github.com/belay-run/belay/internal/times$, github.com/belay-run/belay/internal/wire$]
        lifecycle:
          list-mode: strict
          files: ["**/services/execution/internal/lifecycle/**", "!$test"]
          allow: [cmp$, fmt$, slices$, time$, github.com/belay-run/belay/contracts$, github.com/belay-run/belay/internal/wire$]
        verify:
          files: ["**/internal/verify/**"]
          deny:
            - {pkg: github.com/belay-run/belay/internal/thread, desc: the auditor shares no logic with the state machine}
            - {pkg: github.com/belay-run/belay/internal/journal, desc: the auditor shares no logic with the state machine}
        shared:
          files: ["**/pkg/**", "**/internal/**", "!**/services/**", "!**/e2e/**"]
          deny:
            - {pkg: github.com/belay-run/belay/services, desc: shared code does not know the services}
        dispatch:
          list-mode: lax
          files: ["**/services/dispatch/**"]
          allow: [github.com/belay-run/belay/services/dispatch]
          deny: &services
            - {pkg: github.com/belay-run/belay/services, desc: services never import each other}
        execution:
          list-mode: lax
          files: ["**/services/execution/**"]
          allow: [github.com/belay-run/belay/services/execution]
          deny: *services
        approval:
          list-mode: lax
          files: ["**/services/approval/**"]
          allow: [github.com/belay-run/belay/services/approval]
          deny: *services
        projection:
          list-mode: lax
          files: ["**/services/projection/**"]
          allow: [github.com/belay-run/belay/services/projection]
          deny: *services
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '^(os\.Exit|log\.Fatal.*)$', msg: only main exits}
        - {pattern: '^time\.(Now|Since|Until|After|AfterFunc|NewTimer|NewTicker|Tick)$', msg: the state machine has no clock}
        - {pattern: '^time\.Sleep$', msg: wait for an event or a context}
    gocritic:
      # The test of internal/conventions also finds an assignment that hides in an if.
      disable-all: true
      enabled-checks: [initClause]
    lll:
      line-length: 120
      tab-width: 1
    gosec:
      # Belay's job is to run the programs and open the files that its configuration names.
      excludes: [G204, G304, G702, G703]
    staticcheck:
      # Naming an embedded field, as in seat.Ref.String(), says which part is meant.
      checks: [all, -QF1008, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [forbidigo], text: only main exits, path: '(^|/)main(_test)?\.go$'}
      - {linters: [forbidigo], text: the state machine has no clock, path-except: 'internal/(thread|lifecycle)/'}
      - {linters: [gocritic, lll], path: '_test\.go$|^e2e/'}

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  # So the paths above also hold when it runs in e2e.
  relative-path-mode: cfg
  allow-parallel-runners: true
