package host

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-run/belay/services/execution/internal/disk"
	"github.com/belay-run/belay/services/execution/internal/gitdir"
	"github.com/belay-run/belay/services/execution/internal/home"
	"github.com/belay-run/belay/services/execution/internal/sandbox"
)

// A kit is a toolchain or a cache: where its variable says, or else at its usual place in HOME.
type kit struct {
	variable, usual string
	access          sandbox.Access
	// parts are all that is shown of a folder that has tokens too.
	parts []string
}

var kits = []kit{
	{"GOROOT", "", sandbox.Toolchain, nil},
	{"GOCACHE", ".cache/go-build", sandbox.Cache, nil},
	{"GOMODCACHE", "", sandbox.Cache, nil},
	{"GOPATH", "go", sandbox.Cache, []string{"pkg"}},
	{"RUSTUP_HOME", ".rustup", sandbox.Toolchain, nil},
	{"CARGO_HOME", ".cargo", sandbox.Cache, []string{"registry", "git"}},
	{"JAVA_HOME", "", sandbox.Toolchain, nil},
	{"M2_HOME", "", sandbox.Toolchain, nil},
	{"MAVEN_HOME", "", sandbox.Toolchain, nil},
	{"GRADLE_HOME", "", sandbox.Toolchain, nil},
	{"GRADLE_USER_HOME", ".gradle", sandbox.Cache, []string{"caches", "jdks", "wrapper"}},
	{"", ".m2", sandbox.Cache, []string{"repository", "wrapper"}},
	{"SDKMAN_DIR", ".sdkman", sandbox.Toolchain, nil},
	{"ANDROID_HOME", "", sandbox.Toolchain, nil},
	{"ANDROID_SDK_ROOT", "", sandbox.Toolchain, nil},
	{"NVM_DIR", ".nvm", sandbox.Toolchain, nil},
	{"VOLTA_HOME", ".volta", sandbox.Toolchain, nil},
	{"BUN_INSTALL", ".bun", sandbox.Toolchain, nil},
	{"PNPM_HOME", ".local/share/pnpm", sandbox.Toolchain, nil},
	{"", ".npm/_cacache", sandbox.Cache, nil},
	{"", ".cache/node/corepack", sandbox.Cache, nil},
	{"", ".cache/yarn", sandbox.Cache, nil},
	{"", ".cache/ms-playwright", sandbox.Toolchain, nil},
	{"PYENV_ROOT", ".pyenv", sandbox.Toolchain, nil},
	{"VIRTUAL_ENV", "", sandbox.Toolchain, nil},
	{"CONDA_PREFIX", "", sandbox.Toolchain, nil},
	{"", ".local/lib", sandbox.Toolchain, nil},
	{"", ".local/share/uv/python", sandbox.Toolchain, nil},
	{"", ".cache/pip", sandbox.Cache, nil},
	{"", ".cache/uv", sandbox.Cache, nil},
	{"RBENV_ROOT", ".rbenv", sandbox.Toolchain, nil},
	{"GEM_HOME", "", sandbox.Cache, []string{"bin", "extensions", "gems", "specifications"}},
	{"ASDF_DIR", "", sandbox.Toolchain, nil},
	{"ASDF_DATA_DIR", ".asdf", sandbox.Toolchain, nil},
	{"", ".tool-versions", sandbox.Read, nil},
	{"MISE_DATA_DIR", ".local/share/mise", sandbox.Toolchain, nil},
	{"DOTNET_ROOT", "", sandbox.Toolchain, nil},
	{"", ".nuget/packages", sandbox.Cache, nil},
	{"SSL_CERT_DIR", "", sandbox.Read, nil},
	{"GIT_SSL_CAPATH", "", sandbox.Read, nil},
}

// addToolchains adds what the tree's command line and variables lead to, and the large parts of its
// agent's settings. Where mounts cannot move, caches cannot be shared, so it takes their variables away.
func (v *view) addToolchains(spec Spec, env variables, folders []home.Item) {
	for _, k := range kits {
		dir := env[k.variable]
		if dir == "" && k.usual != "" && v.confinement.Home() != "" {
			dir = filepath.Join(v.confinement.Home(), k.usual)
		}
		if k.access == sandbox.Cache && !v.moved {
			delete(env, k.variable)
		} else if filepath.IsAbs(dir) {
			v.addKit(k, filepath.Clean(dir))
		}
	}
	for _, dir := range filepath.SplitList(env["PATH"]) {
		if filepath.IsAbs(dir) {
			v.addPrograms(filepath.Clean(dir))
		}
	}
	v.follow(v.confinement.Program, sandbox.Read)
	v.addProgram(spec.Path)
	for _, link := range []string{"/etc/resolv.conf", "/etc/hosts", "/etc/localtime"} {
		v.follow(link, sandbox.Read)
	}
	// Such as a script, certificates, or the socket of an ssh agent that the configuration passes on.
	for _, path := range slices.Concat(spec.Args, slices.Sorted(maps.Values(env))) {
		if info, err := os.Stat(path); filepath.IsAbs(path) && err == nil && !info.IsDir() {
			v.follow(filepath.Clean(path), sandbox.Read)
		}
	}
	for _, item := range folders {
		to := filepath.Join(v.folder.Home(), item.To)
		if v.moved {
			to = filepath.Join(cmp.Or(v.confinement.Home(), homeless), item.To)
		}
		if !v.planted(item.From) {
			v.mounts = append(v.mounts, sandbox.Mount{From: item.From, To: to, Access: sandbox.Toolchain})
		}
	}
}

func (v *view) addKit(k kit, dir string) {
	// The tools must be able to write there, and HOME is the only such place that the tree has anyway.
	m := v.at(dir)
	writable := m != nil && m.Access != sandbox.Read
	if k.access == sandbox.Cache && !writable && (k.parts != nil || !exists(dir)) {
		v.mounts = append(v.mounts, sandbox.Mount{To: dir, Access: sandbox.Cache})
	}
	if k.parts == nil {
		v.offer(dir, k.access)
	}
	for _, part := range k.parts {
		v.offer(filepath.Join(dir, part), k.access)
	}
}

// addPrograms adds a folder of the PATH, and what the links in it lead to.
func (v *view) addPrograms(dir string) {
	if m := v.shows(dir); m != nil && (m.Access == sandbox.Write || strings.HasPrefix(disk.Resolved(dir), "/usr/") &&
		!strings.HasPrefix(dir, "/usr/local/")) {
		return // Those are the agent's own, or lead nowhere else.
	}
	v.offer(v.installation(dir), sandbox.Toolchain)
	entries, _ := os.ReadDir(dir) // A PATH may have folders that do not exist.
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			v.addProgram(filepath.Join(dir, entry.Name()))
		}
	}
}

// addProgram adds a program with what it needs, and each link on the way to it.
func (v *view) addProgram(path string) {
	const mostLinks = 8
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 || v.planted(path) {
		return
	}
	for range mostLinks {
		dir := filepath.Dir(path)
		if m := v.shows(path); m != nil && m.Access == sandbox.Write || strings.HasPrefix(path, "/proc/") {
			return
		} else if whole := v.installation(dir); m == nil && whole != dir {
			v.offer(whole, sandbox.Toolchain)
		}
		v.offer(path, sandbox.Read)
		target, err := os.Readlink(path)
		if err != nil {
			return
		}
		path = filepath.Clean(target)
		if !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
}

// installation returns the folder that has all that the programs in dir need. That is dir itself,
// unless its parent is plainly a toolchain: ~/.fly/bin lies beside a token, and a project's bin
// beside its source.
func (v *view) installation(dir string) string {
	if outer, _, found := strings.Cut(dir+"/", "/node_modules/"); found {
		return outer + "/node_modules"
	}
	parent := filepath.Dir(dir)
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(parent, name)) })
	}
	shared := sandbox.Within(parent, v.confinement.Home()) || filepath.Base(parent) == ".local" || parent == "/"
	if shared || !slices.Contains([]string{"bin", "sbin", "condabin"}, filepath.Base(dir)) {
		return dir
	}
	if has("pyvenv.cfg", "conda-meta", "pkg/tool", "Cellar") {
		return parent
	}
	if top, _ := gitdir.Granted(parent, v.confinement.Home()); top == "" && has("lib", "libexec") {
		return parent
	}
	return dir
}

// follow adds a file, and its target if it is a link in a folder that the tree has.
func (v *view) follow(path string, access sandbox.Access) {
	if m := v.shows(path); m != nil && m.Access != sandbox.Write && !v.planted(path) {
		path = disk.Resolved(path)
	}
	v.offer(path, access)
}

// offer adds a path, unless the tree has it already, or it is not safe to give.
func (v *view) offer(path string, access sandbox.Access) {
	// A cache among the system's folders is in sight, and still needs its layer.
	if m := v.shows(path); m != nil && (access != sandbox.Cache || m.Access != sandbox.Read) {
		return
	}
	target, err := filepath.EvalSymlinks(path)
	home := v.confinement.Home()
	switch {
	case err != nil, v.closes(target), sandbox.Within(target, disk.Resolved(home)), target != path && v.planted(path),
		sandbox.Within("/proc", path), sandbox.Within("/dev", path), path == "/tmp", path == "/run", path == "/var":
		return
	}
	if access == sandbox.Toolchain && !sandbox.Within(home, path) {
		access = sandbox.Read
	}
	v.mounts = slices.DeleteFunc(v.mounts, func(m sandbox.Mount) bool {
		return m.From == m.To && m.Access == access && sandbox.Within(path, m.To) && !v.closes(m.To)
	})
	v.add(access, path)
}

// planted reports whether a path leads out of what the agent can write, by a link that it could have made.
func (v *view) planted(path string) bool {
	const mostLinks = 40
	writable := func(path string) bool {
		return slices.ContainsFunc(v.mounts, func(m sandbox.Mount) bool {
			return m.Access == sandbox.Write && m.From == m.To && sandbox.Within(disk.Resolved(m.From), path)
		})
	}
	at, rest, chosen := "/", strings.Split(path, "/"), false
	for links := 0; len(rest) > 0 && links < mostLinks; {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		links, chosen, rest = links+1, chosen || writable(next), append(strings.Split(target, "/"), rest...)
		if filepath.IsAbs(target) {
			at = "/"
		}
	}
	return chosen && !writable(at)
}
