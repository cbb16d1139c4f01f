//go:build linux

package agents

import "testing"

func TestCodex(t *testing.T) { holdConversation(t, "codex", "resume") }

func TestGemini(t *testing.T) { holdConversation(t, "gemini", "load") }

func TestOpencode(t *testing.T) { holdConversation(t, "opencode", "resume") }

func TestQwen(t *testing.T) { holdConversation(t, "qwen", "resume") }

func TestCodexAnsweredLate(t *testing.T) { answerLate(t, "codex") }

func TestGeminiAnsweredLate(t *testing.T) { answerLate(t, "gemini") }

func TestOpencodeAnsweredLate(t *testing.T) { answerLate(t, "opencode") }

func TestCodexWithoutLogin(t *testing.T) { refuseWithoutLogin(t, "codex", "npx @openai/codex login") }

func TestGeminiWithoutLogin(t *testing.T) { refuseWithoutLogin(t, "gemini", "Set GEMINI_API_KEY") }

func TestQwenWithoutLogin(t *testing.T) { refuseWithoutLogin(t, "qwen", "Set OPENAI_API_KEY") }
