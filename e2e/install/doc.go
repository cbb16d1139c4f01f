// Package install tries Belay as its users get it, outside the checkout: from an
// archive, and with go install.
package install
