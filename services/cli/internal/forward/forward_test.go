package forward

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPortsAreTakenAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string][2]uint16{
		"3000": {3000, 3000}, " :3000 ": {3000, 3000}, "8000:3000": {8000, 3000}, "0:65535": {0, 65535},
		"localhost:5173": {5173, 5173}, "http://127.0.0.1:5173/app": {5173, 5173}, "8000:localhost:80": {8000, 80},
	} {
		local, port, err := parsePorts(typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, [2]uint16{local, port}, typed)
	}
	for _, typed := range []string{"", "0", "65536", "70000:80", "80:0", "-1", "web", "80:", "1:2:3", "example.com:80", "80.5"} {
		_, _, err := parsePorts(typed)
		assert.ErrorContains(t, err, "from 1 to 65535", typed)
	}
}
