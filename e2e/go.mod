module github.com/belay-run/belay/e2e

go 1.26.0

require github.com/belay-run/belay v0.0.0

replace github.com/belay-run/belay => ../
