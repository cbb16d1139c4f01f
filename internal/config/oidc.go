package config

import "strings"

// OIDC lets people sign in with an OpenID Connect provider.
type OIDC struct {
	Issuer          string `yaml:"issuer"`
	ClientID        string `yaml:"client_id"`
	ClientSecret    string `yaml:"client_secret,omitempty"`
	ClientSecretEnv string `yaml:"client_secret_env,omitempty"`
	// Scopes are asked for besides openid.
	Scopes []string `yaml:"scopes"`
	// NameClaim and GroupsClaim are the claims of the ID token to read.
	NameClaim   string  `yaml:"name_claim"`
	GroupsClaim string  `yaml:"groups_claim"`
	Groups      []Group `yaml:"groups"`
}

// Group gives rights to the members of one of the provider's groups.
type Group struct {
	Group  string `yaml:"group"`
	Rights `yaml:",inline"`
}

// Secret returns the client secret. Load does not look at ClientSecretEnv.
func (o OIDC) Secret() (string, error) { return secretFrom(o.ClientSecret, o.ClientSecretEnv) }

func (h *HTTP) readOIDC(v value) error {
	o := &OIDC{Scopes: []string{"profile", "email"}, NameClaim: "email", GroupsClaim: "groups"}
	h.OIDC = o
	err := v.secretSection(keys{
		"issuer":            o.readIssuer,
		"client_id":         trimmed(&o.ClientID),
		"client_secret":     secret(&o.ClientSecret),
		"client_secret_env": secretVariable(&o.ClientSecretEnv),
		"scopes":            list(&o.Scopes, "[profile, email, groups]", trimmed),
		"name_claim":        trimmed(&o.NameClaim),
		"groups_claim":      trimmed(&o.GroupsClaim),
		"groups":            list(&o.Groups, "[{group: oncall, role: approver, projects: [web]}]", func(g *Group) reader { return g.read }),
	})
	switch {
	case err != nil:
		return err
	case o.Issuer == "" || o.ClientID == "":
		return v.errorf("give both the provider's `issuer` and the `client_id` that it has for Belay")
	case !exactlyOne(o.ClientSecret, o.ClientSecretEnv):
		return v.errorf("give either a `client_secret` or a `client_secret_env`")
	case o.NameClaim == "" || o.GroupsClaim == "":
		return v.errorf("`name_claim` or `groups_claim` is empty: name a claim, or remove the key")
	case len(o.Groups) == 0:
		return v.errorf("nobody could sign in: add `groups`, such as [{group: oncall, role: approver, projects: [web]}]")
	}
	return nil
}

// readIssuer keeps a closing slash, as the provider's name for itself must match to the letter.
func (o *OIDC) readIssuer(v value) error {
	o.Issuer = strings.TrimSpace(v.node.Value)
	if u, ok := webAddress(o.Issuer); !ok || u.Scheme != "https" && !IsLoopback(u.Hostname()) {
		return v.errorf("give the provider's address with https://, such as https://login.example.com")
	}
	return nil
}

func (g *Group) read(v value) error {
	switch err := v.section(keys{"group": trimmed(&g.Group), "role": oneOf(&g.Role, Roles...), "projects": g.readProjects}); {
	case err != nil:
		return err
	case g.Group == "":
		return v.errorf("there is no `group`: give its name as the provider has it")
	}
	return g.check(v)
}
