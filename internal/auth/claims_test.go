package auth

import (
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/stretchr/testify/assert"

	"github.com/belay-run/belay/contracts"
)

// The server leaves out an import that has no export, and its user then finds no responder.
func TestEveryImportHasAnExport(t *testing.T) {
	for _, r := range []rights{nodeRights("n", "default"), memberRights("p", contracts.RoleApprover)} {
		guest, offered := jwt.NewAccountClaims("guest"), exports()
		r.join(guest, jwt.NewAccountClaims("belay"))
		assert.NotEmpty(t, guest.Imports)
		for _, imported := range guest.Imports {
			assert.True(t, offered.HasExportContainingSubject(imported.Subject), "%s is not exported", imported.Subject)
		}
	}
}
