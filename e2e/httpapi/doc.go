// Package httpapi tests the HTTP API from outside, as a program with a token uses it.
package httpapi
