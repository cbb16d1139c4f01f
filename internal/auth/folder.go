package auth

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/belay-run/belay/contracts"
)

// Folder holds a deployment's credentials:
//
//	auth.conf    for each NATS server to include; it has no secret
//	USER.creds   for that user alone
//	keys/        signs the rest; no server or service needs it
type Folder string

// Config is the path of auth.conf.
func (f Folder) Config() string { return filepath.Join(string(f), "auth.conf") }

// Creds is the path of a user's file.
func (f Folder) Creds(u User) string { return filepath.Join(string(f), string(u)+".creds") }

func (f Folder) keys(name ...string) string {
	return filepath.Join(append([]string{string(f), "keys"}, name...)...)
}

// Order says what to change in a folder. The users of the services are always written.
type Order struct {
	Users []User
	// Pool is that of the nodes among Users.
	Pool string
	// Revoke ends these users' present files. One that is written again gets a new key.
	Revoke []User
}

// Issue carries out an order, and returns the users whose files it wrote. Repeating
// it keeps every key, so files that were handed out stay good.
func (f Folder) Issue(order Order) ([]User, error) {
	users, pool := slices.Concat(builtIn, order.Users), cmp.Or(order.Pool, contracts.DefaultPool)
	for _, u := range slices.Concat(users, order.Revoke) {
		if _, err := u.rights(pool); err != nil {
			return nil, err
		}
	}
	// A mistake in the list must not leave a user's file gone, and yet still good.
	for _, u := range order.Revoke {
		if _, err := os.Stat(f.keys("user." + string(u) + ".nk")); err != nil {
			return nil, fmt.Errorf("there is no user %s to revoke: %w", u, err)
		}
	}
	if err := f.prepare(); err != nil {
		return nil, err
	}
	for _, u := range slices.Compact(slices.Sorted(slices.Values(order.Revoke))) {
		if err := f.revoke(u); err != nil {
			return nil, err
		}
	}
	for _, u := range users {
		if err := f.writeUser(u, pool); err != nil {
			return nil, fmt.Errorf("write %s: %w", f.Creds(u), err)
		}
	}
	return users, f.writeConfig()
}

// prepare refuses to start again by accident. The streams belong to an account's
// key, so under a new one they would seem to be gone.
func (f Folder) prepare() error {
	_, written := os.Stat(f.Config())
	for _, name := range []string{"operator.nk", "account." + belayAccount + ".nk"} {
		if _, err := os.Stat(f.keys(name)); err != nil && written == nil {
			return fmt.Errorf("%s exists, but not the keys that signed it (%w): "+
				"put them back, or use an empty folder for a new deployment", f.Config(), err)
		}
	}
	return os.MkdirAll(f.keys(), 0o700)
}

type keyMaker func() (nkeys.KeyPair, error)

// key reads a key, after making it if there is none.
func (f Folder) key(name string, create keyMaker) (pair nkeys.KeyPair, public string, err error) {
	path := f.keys(name + ".nk")
	seed, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if pair, err = create(); err == nil {
			seed, _ = pair.Seed() // A new pair has one.
			err = write(path, seed, 0o600)
		}
	}
	if err == nil {
		pair, err = nkeys.ParseDecoratedNKey(seed)
	}
	if err != nil {
		return nil, "", fmt.Errorf("key %s: %w", path, err)
	}
	public, err = pair.PublicKey()
	return pair, public, err
}

func (f Folder) writeUser(u User, pool string) error {
	account, _, err := f.key("account."+u.account(), nkeys.CreateAccount)
	if err != nil {
		return err
	}
	pair, public, err := f.key("user."+string(u), nkeys.CreateUser)
	if err != nil {
		return err
	}
	r, _ := u.rights(pool) // Issue has checked it.
	claims := jwt.NewUserClaims(public)
	claims.Name, claims.Permissions = string(u), r.permissions()
	token, err := claims.Encode(account)
	if err != nil {
		return err
	}
	seed, _ := pair.Seed() // It was read from one.
	creds, err := jwt.FormatUserConfig(token, seed)
	if err != nil {
		return err
	}
	return write(f.Creds(u), creds, 0o600)
}

// revoke files a user's key away, for writeConfig to list.
func (f Folder) revoke(u User) error {
	name := "user." + string(u)
	_, public, err := f.key(name, nkeys.CreateUser)
	if err != nil {
		return err
	}
	if err := os.Rename(f.keys(name+".nk"), f.keys("revoked."+u.account()+"."+public)); err != nil {
		return err
	}
	if err := os.Remove(f.Creds(u)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// accounts returns all that have a key, with Belay's first.
func (f Folder) accounts() ([]*jwt.AccountClaims, error) {
	files, err := os.ReadDir(f.keys())
	if err != nil {
		return nil, err
	}
	names := []string{belayAccount, systemAccount}
	for _, file := range files {
		name, ok := strings.CutPrefix(strings.TrimSuffix(file.Name(), ".nk"), "account.")
		if ok && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	var accounts []*jwt.AccountClaims
	for i, name := range names {
		_, public, err := f.key("account."+name, nkeys.CreateAccount)
		if err != nil {
			return nil, err
		}
		claims := jwt.NewAccountClaims(public)
		claims.Name, accounts = name, append(accounts, claims)
		for _, file := range files {
			if user, ok := strings.CutPrefix(file.Name(), "revoked."+name+"."); ok {
				claims.RevokeAt(user, time.Now().Add(24*time.Hour)) // That covers a signer whose clock was ahead.
			}
		}
		if i > 1 {
			r, err := User(name).rights(contracts.DefaultPool) // The pool is a matter for the user's permissions.
			if err != nil {
				return nil, err
			}
			r.join(claims, accounts[0])
		}
	}
	accounts[0].Exports = exports()
	shareStats(accounts[1], accounts[0])
	accounts[0].Limits.JetStreamLimits = jwt.JetStreamLimits{
		MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit,
	}
	return accounts, nil
}

func (f Folder) writeConfig() error {
	signer, public, err := f.key("operator", nkeys.CreateOperator)
	if err != nil {
		return err
	}
	accounts, err := f.accounts()
	if err != nil {
		return err
	}
	// A server refuses a reload that changes the operator's token, so that is made once.
	operator, err := os.ReadFile(f.keys("operator.jwt"))
	if errors.Is(err, fs.ErrNotExist) {
		claims := jwt.NewOperatorClaims(public)
		claims.Name, claims.SystemAccount = "belay", accounts[1].Subject
		token, failed := claims.Encode(signer)
		operator, err = []byte(token), cmp.Or(failed, write(f.keys("operator.jwt"), []byte(token), 0o600))
	}
	if err != nil {
		return err
	}
	var text strings.Builder
	text.WriteString("# Written by `belay admin creds`.\n" +
		"# A user's permissions come in its first line, and may pass the default of 4 KB.\nmax_control_line: 16384\n")
	fmt.Fprintf(&text, "operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {\n",
		operator, accounts[1].Subject)
	for _, claims := range accounts {
		token, err := claims.Encode(signer)
		if err != nil {
			return err
		}
		fmt.Fprintf(&text, "  # %s\n  %s: %q\n", claims.Name, claims.Subject, token)
	}
	return write(f.Config(), []byte(text.String()+"}\n"), 0o644)
}

// write leaves no half of a file for a server to read.
func write(path string, content []byte, mode fs.FileMode) error {
	draft := filepath.Join(filepath.Dir(path), ".draft")
	if err := os.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.WriteFile(draft, content, mode); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
