package mask

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichValuesAreSecrets(t *testing.T) {
	const random = "Zq8vLw2Xn5Rt7Yb1Kc4M"
	of := func(variable string, named bool) (values []string) {
		name, value, _ := strings.Cut(variable, "=")
		for _, pair := range Of(name, value, named) {
			values = append(values, strings.TrimPrefix(pair, name+"="))
		}
		return values
	}
	for variable, want := range map[string][]string{
		"ANTHROPIC_API_KEY=" + random + "\n":                    {random},
		"PGPASSWORD=hunter2":                                    {"hunter2"},
		"DB_PASS=correct horse battery":                         {"correct horse battery"},
		"AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE":                {"AKIAIOSFODNN7EXAMPLE"},
		"AWS_SECRET_ACCESS_KEY=/" + random + "/x":               {"/" + random + "/x"},
		"ACME=" + random:                                        {random},
		"GITHUB_TOKEN_USER=ghp_" + random:                       {"ghp_" + random},
		"DB_PASSWORD=correcthorse":                              {"correcthorse"},
		"DB_PASSWORD=48291057":                                  {"48291057"},
		"DB_PASSWORD=/x7!kQ2#pL9z":                              {"/x7!kQ2#pL9z"},
		"OPENAI_API_KEY=sk-local-secret":                        {"sk-local-secret"},
		"ACME=a1b2c3d4":                                         {"a1b2c3d4"},
		"ACME=open-sesame-please":                               {"open-sesame-please"},
		"ACME_AUTH=Bearer " + random:                            {random},
		"HTTPS_PROXY=http://me:s3cr%40t@proxy:3128":             {"s3cr%40t", "s3cr@t"},
		"https_proxy=me:s3cret@proxy:3128":                      {"s3cret"},
		"DATABASE_URL=postgres://app:postgres@db/app":           {"app:postgres@"},
		"OPENAI_BASE_URL=https://h/v1?v=2&api-key=" + random:    {random},
		"REMOTE=https://" + random + "@github.com/a/b":          {random},
		"SLACK_WEBHOOK=https://hooks.example/T01/" + random:     {random},
		"MAVEN_OPTS=-Xmx2g -Dhttp.proxyPassword=s3cret":         {"s3cret"},
		"HEADERS=X-Team: blue\nAuthorization: Bearer " + random: {random},
		"DEPLOY=-----BEGIN PRIVATE KEY-----\n" + random + "\nAbCdEf12==\n-----END PRIVATE KEY-----": {random, "AbCdEf12=="},
		`OPENCODE_CONFIG_CONTENT={"model":"anthropic/claude-sonnet-4-5","provider":{"a":{"options":{"apiKey":"` + random + `"}},` +
			`"b":{"options":{"apiKey":"{env:B_KEY}","headers":{"Authorization":"Bearer t0ken-b"}}}}}`: {random, "t0ken-b"},
	} {
		assert.Equal(t, want, of(variable, true), variable)
	}
	for _, variable := range []string{
		"DEBUG=1", "RUST_LOG=info", "RUST_LOG=hyper=warn,belay=debug", "NODE_ENV=production", "AWS_REGION=ap-southeast-2", "WHERE=europe-west4",
		"MAX_THINKING_TOKENS=128000", "OPENAI_API_KEY=not-needed", "POSTGRES_PASSWORD=postgres", "AUTH_TYPE=oauth-personal-account",
		"GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/Zq8vLw2.json", "SSH_AUTH_SOCK=/tmp/ssh-Zq8vLw2/agent.1", "TOOLS=/no/such/folder/anywhere",
		"OPENAI_BASE_URL=https://gateway.example/v1/" + random, "TOKEN_URL=https://login.example/oauth2/token", "API=api.internal.example.com:8443",
		"ANTHROPIC_MODEL=us.anthropic.claude-3-7-sonnet-20250219-v1:0", "GOOGLE_CLOUD_PROJECT=my-long-project-123456",
		"AZURE_TENANT_ID=72f988bf-86f1-41af-91ab-2d7cd011db47", "GIT_AUTHOR=Ada King of Lovelace", "OWNER=ada.lovelace@example.com",
		"TERM=xterm-256color", "TZ=America/Argentina/Buenos_Aires", "ORIGIN=ssh://git@github.com/a/b", "NO_PROXY=localhost,127.0.0.1,.internal",
		"GOFLAGS=-buildvcs=false", "LANG=en_US.UTF-8", "EMPTY=",
	} {
		assert.Empty(t, of(variable, true), variable)
	}
	assert.Empty(t, of("LC_MARK="+random, false), "no one named it, and its name says nothing")
	assert.Equal(t, []string{"setup=" + random, "setup=s3cret"},
		Within("setup", `TOKEN=$NPM_TOKEN npm ci --quiet --auth-token `+random+` && PGPASSWORD='s3cret' psql https://me:$PW@host`))
}
