package presence

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-run/belay/contracts"
	"github.com/belay-run/belay/internal/auth"
	"github.com/belay-run/belay/internal/config"
	"github.com/belay-run/belay/internal/wire"
)

// Identity is one life of a node. It is tied to the data folder, where its workspaces and records are.
type Identity struct {
	Name, Incarnation string
	StartedAt         time.Time
}

// Identify locks the data folder until unlock is called, and gives it an id if it has none.
// Creds is the node's file of NATS credentials, if any.
func Identify(data string, cfg config.Execution, creds string) (id Identity, unlock func() error, err error) {
	name, err := nameOf(cfg, creds)
	if err != nil {
		return id, nil, err
	}
	file, err := os.OpenFile(filepath.Join(data, "id"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return id, nil, err
	}
	folder, err := readID(file)
	if err != nil {
		return id, nil, errors.Join(err, file.Close())
	}
	return Identity{cmp.Or(name, folder), wire.Incarnation(folder, randomWord()), time.Now().UTC()}, file.Close, nil
}

// nameOf returns the name that the node is to have, if any. One whose credentials do not
// fit would join, draw threads to its pool, and never run them.
func nameOf(cfg config.Execution, creds string) (string, error) {
	user, lacks := auth.Inspect(creds, cfg.Pool)
	allowed := user.NodeName()
	switch {
	case allowed == "":
		return cfg.Node, nil
	case cfg.Node != "" && cfg.Node != allowed:
		return "", fmt.Errorf("execution.node is %s, but NATS_CREDS is for node %s: "+
			"leave execution.node out, or use that node's file", cfg.Node, allowed)
	case len(lacks) > 0:
		return "", fmt.Errorf("NATS_CREDS does not allow %s: "+
			"write it again with `belay admin creds FOLDER --nodes %s --pool %s`", lacks[0], allowed, cfg.Pool)
	}
	return allowed, nil
}

func readID(file *os.File) (string, error) {
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return "", fmt.Errorf("another node is using %s (%w): give each its own --data", filepath.Dir(file.Name()), err)
	}
	content, err := io.ReadAll(file)
	if id := strings.TrimSpace(string(content)); err != nil || id != "" {
		if no := contracts.CheckName("node", id); err == nil && no != nil {
			err = fmt.Errorf("%s is damaged: %w", file.Name(), no)
		}
		return id, err
	}
	host, _ := os.Hostname() // The random part alone will do.
	host = regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}`).FindString(host)
	id := strings.TrimLeft(host+"-"+randomWord(), "-")
	if _, err := fmt.Fprintln(file, id); err != nil {
		return "", err
	}
	return id, file.Sync()
}

func randomWord() string { return strings.ToLower(rand.Text()[:8]) }
