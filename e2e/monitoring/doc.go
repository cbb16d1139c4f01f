// Package monitoring tests health, metrics, traces and logs, and what deploy/monitoring makes of them.
package monitoring
