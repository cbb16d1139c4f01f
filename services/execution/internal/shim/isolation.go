package shim

import (
	"fmt"
	"os"
)

// Isolation is the means by which a tree is held together, and so what its
// proof of death is worth.
type Isolation string

// The isolations, strongest first. The package comment says what each proves.
const (
	Namespace    Isolation = "namespace"
	Subreaper    Isolation = "subreaper"
	ProcessGroup Isolation = "process_group"
)

// Choose returns the isolation named want or, for "auto", the strongest that
// this host allows. It starts a shim to find out, as seccomp, AppArmor and
// container runtimes each refuse at a different step.
func Choose(want string) (Isolation, error) {
	isolation := Isolation(want)
	if want == "auto" {
		for _, strong := range []Isolation{Namespace, Subreaper} {
			if probe(strong) == nil {
				return strong, nil
			}
		}
		isolation = ProcessGroup
	}
	if err := probe(isolation); err != nil {
		return "", err
	}
	return isolation, nil
}

func probe(isolation Isolation) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	shim, err := spawn(isolation, inherited{record: null, stdin: null, stdout: null, stderr: null})
	if err != nil {
		return err
	}
	shim.discard()
	return nil
}

func (i Isolation) validate() error {
	switch i {
	case Namespace, Subreaper, ProcessGroup:
		return nil
	default:
		return fmt.Errorf("unknown isolation %q: use auto, namespace, subreaper or process_group", string(i))
	}
}

func (i Isolation) unavailable(cause error) error {
	return fmt.Errorf("isolation %s is not available on this host: %w: %s", i, cause, remedy(i))
}
