package runas

import "errors"

func checkRights() error { return errors.New("that needs Linux: remove the key") }

// Do calls f, as there is no user here but the node's own.
func (*User) Do(f func() error) error { return f() }
