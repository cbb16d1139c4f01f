// Package agents tests the real Codex, Gemini, opencode and Claude through
// Belay's presets, with the four services as separate processes. Only the
// language model is scripted. Claude's tests need the build tag "claude".
package agents
