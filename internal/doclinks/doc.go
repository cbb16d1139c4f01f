// Package doclinks tests that the links in the repository's Markdown lead somewhere.
package doclinks
