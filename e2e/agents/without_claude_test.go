//go:build linux && !claude

package agents

const withClaude = false
