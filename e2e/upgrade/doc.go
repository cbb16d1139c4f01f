// Package upgrade tests Belay's programs on what other releases have stored: an
// earlier one's threads, and a later one's commits.
package upgrade
