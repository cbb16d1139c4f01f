// Package deploy tests what is shipped in the deploy folder. It needs no container
// engine: the Compose file's containers run as processes, and the other files are
// checked by their own tools.
package deploy
