// Package tutorial runs the sessions in docs/tutorial.md, and checks the output that they show.
package tutorial
