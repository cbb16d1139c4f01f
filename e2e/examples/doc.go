// Package examples runs the programs in examples/ against a secured deployment.
package examples
