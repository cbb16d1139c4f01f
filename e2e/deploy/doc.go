// Package deploy tests what is shipped in the deploy folder. It needs no container
// engine: the Compose file's containers run as processes, and the other files are
// checked by their own tools.
//
// Each container keeps its command line, variables, files and health address, but its paths,
// ports and the agents' user are replaced. Every server and service is restarted in turn under
// load, within one release. A plain store is encrypted, and its key is changed.
//
// The base images' tags are not checked, and no Kubernetes API has seen the chart.
package deploy
