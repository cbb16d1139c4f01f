package agents

import "cmp"

func routeGemini(r *router) {
	r.refuseQuietly("play.googleapis.com") // Its statistics, which only its settings can turn off.

	var own struct {
		Security struct{ Auth struct{ SelectedType string } }
	}
	home := r.user.folder("GEMINI_CLI_HOME", "")
	decodeJSON(readOwn(home, ".gemini", "settings.json"), &own)
	files := []environment{readDotenv(home, ".gemini", ".env"), readDotenv(home, ".env")}
	env := over(r.user, files[0], files[1])
	keys := r.hideVariables(files, "GEMINI_API_KEY", "GOOGLE_API_KEY")
	// The thread may lack the file that has a key.
	for _, name := range []string{"GEMINI_API_KEY", "GOOGLE_API_KEY"} {
		if placeholder := r.placeholders[env[name]]; placeholder != "" {
			r.env[name] = placeholder
		}
	}

	const variable = "GOOGLE_GEMINI_BASE_URL"
	switch kind := own.Security.Auth.SelectedType; {
	case kind == "oauth-personal" || kind == "compute-default-credentials":
		base := cmp.Or(env["CODE_ASSIST_ENDPOINT"], "https://cloudcode-pa.googleapis.com")
		r.env["CODE_ASSIST_ENDPOINT"] = r.route(base, nil)
		r.openLogin("oauth2.googleapis.com")
	case kind == "vertex-ai" && env["GOOGLE_API_KEY"] != "":
		base := cmp.Or(env["GOOGLE_VERTEX_BASE_URL"], "https://aiplatform.googleapis.com")
		r.env["GOOGLE_VERTEX_BASE_URL"] = r.route(base, keys)
	case kind == "vertex-ai":
		r.openVertex(env["GOOGLE_CLOUD_LOCATION"], env["GOOGLE_VERTEX_BASE_URL"])
	case kind != "" || cmp.Or(env[variable], env["GEMINI_API_KEY"]) != "": // A base URL alone passes for a login.
		r.env[variable] = r.route(cmp.Or(env[variable], geminiURL), keys)
	}
}
