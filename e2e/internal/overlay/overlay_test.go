package overlay

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func tree(t *testing.T, files map[string]string) string {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte("package p\n"+text), 0o600))
	}
	return root
}

func TestCodeIsFoundHoweverItIsLaidOut(t *testing.T) {
	for name, c := range map[string]struct{ source, old, want string }{
		"as it is":     {"x(f(a, b))", "f(a, b)", "x(NEW)"},
		"wrapped":      {"x(f(\n\ta,\n\tb,\n))", "f(a, b)", "x(NEW)"},
		"joined":       {"x(f(a, b))", "f(\na,\nb,\n)", "x(NEW)"},
		"commented":    {"// f(a, b)\nf(a /* one */, // two\n b)", "f(a, b)", "// f(a, b)\nNEW"},
		"statements":   {"{\n\ta()\n\n\tb()\n}", "a(); b()", "{\n\tNEW\n}"},
		"a last field": {"T{\n\tA: 1,\n}", "A: 1,", "T{\n\tNEW\n}"},
		"whole names":  {`gf(a); f(ab); "f(a)"; f(a)`, "f(a)", `gf(a); f(ab); "f(a)"; NEW`},
	} {
		t.Run(name, func(t *testing.T) {
			root := tree(t, map[string]string{
				"under/any.go": c.source, "any_test.go": c.source, "any_plan9.go": c.source, "testdata/any.go": c.source,
			})
			o := New()
			require.NoError(t, o.Apply(root, []Edit{{Old: c.old, New: "NEW"}}))
			text, err := o.files[filepath.Join(root, "under/any.go")].changed()
			require.NoError(t, err)
			require.Equal(t, "package p\n"+c.want, text)
		})
	}
}

func TestAnEditThatDoesNotFitIsRefused(t *testing.T) {
	root := tree(t, map[string]string{"a.go": "f(1)\ng(1)", "b.go": "\nf(1)"})

	require.ErrorContains(t, New().Apply(root, []Edit{{Old: "f(2)"}}), "`f(2)` is no longer in "+root)
	require.ErrorContains(t, New().Apply(root, []Edit{{Old: "f(1)"}}), "a.go:2 and "+filepath.Join(root, "b.go:3"))

	o := New()
	require.NoError(t, o.Apply(root, []Edit{{Old: "g(1)"}, {Old: "g("}}))
	_, err := o.Write(t.TempDir())
	require.ErrorContains(t, err, "two edits change the same code")
}
