package service

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnErrorIsLoggedWithoutTheCredentialsOfItsURLs(t *testing.T) {
	var out strings.Builder
	newLog(&out, "test").Warn("failed", "error", errors.New("nats://token@a:4222, https://me:p@ss@b/c@d: refused"))
	assert.Contains(t, out.String(), `"error":"nats://***@a:4222, https://***@b/c@d: refused"`)
}
