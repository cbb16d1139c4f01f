// Package conventions tests the rules for Belay's own source that the linter cannot express.
package conventions
