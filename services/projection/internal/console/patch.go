package console

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/belay-run/belay/contracts"
)

// What a page shows of a patch. The rest is for the download.
const (
	mostFiles     = 300
	mostFileLines = 1000
	mostLines     = 5000
	mostBytes     = 512 << 10
	longestLine   = 2000
)

// patch is git's output, by file.
type patch struct {
	Files []*patchedFile
	// Count includes the files that are left out.
	Count        int
	lines, bytes int
}

type patchedFile struct {
	Path string
	// Facts are what the lines do not show, such as that it is new.
	Facts          []string
	Added, Removed int
	Lines          []diffLine
	// Unshown counts the lines after those.
	Unshown int
}

func parsePatch(text string) (p patch) {
	var file *patchedFile
	inHunks := false
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		// Content cannot pass for this line, as each of its own begins with a sign or a space.
		names, begins := strings.CutPrefix(line, "diff --git ")
		switch {
		case begins:
			file, inHunks = &patchedFile{Path: pathIn(names)}, false
			if p.Count++; p.Count <= mostFiles {
				p.Files = append(p.Files, file)
			}
		case file == nil, line == "":
		case inHunks, strings.HasPrefix(line, "@@"):
			inHunks = true
			p.addLine(file, line)
		default:
			file.readHeader(line)
		}
	}
	return p
}

func (p *patch) addLine(file *patchedFile, line string) {
	switch line[0] {
	case '+':
		file.Added++
	case '-':
		file.Removed++
	}
	if len(file.Lines) == mostFileLines || p.lines == mostLines || p.bytes >= mostBytes {
		file.Unshown++
		return
	}
	line = contracts.Abridge(line, longestLine)
	p.lines, p.bytes = p.lines+1, p.bytes+len(line)
	file.Lines = append(file.Lines, diffLine{lineKinds[line[0]], line})
}

var modes = map[string]string{"100755": "executable", "120000": "symbolic link", "160000": "submodule"}

func (f *patchedFile) readHeader(line string) {
	if mode, is := strings.CutPrefix(line, "new file mode "); is {
		f.Facts = append(f.Facts, strings.TrimSpace("new "+modes[mode]))
	} else if path, is := strings.CutPrefix(line, "rename from "); is {
		f.Facts = append(f.Facts, "was "+unquoted(path))
	} else if path, is := strings.CutPrefix(line, "rename to "); is {
		f.Path = unquoted(path)
	}
	switch {
	case strings.HasPrefix(line, "deleted file "):
		f.Facts = append(f.Facts, "deleted")
	case line == "new mode 100755":
		f.Facts = append(f.Facts, "now executable")
	case line == "new mode 100644":
		f.Facts = append(f.Facts, "no longer executable")
	case strings.HasPrefix(line, "Binary files "), line == "GIT binary patch":
		f.Facts = append(f.Facts, "binary")
	}
}

// pathIn reads "a/PATH b/PATH", where PATH may have spaces. If the two differ, a
// later line has the new one.
func pathIn(names string) string {
	return strings.Replace(unquoted(names[:len(names)/2]), "a/", "", 1)
}

// unquoted keeps git's escapes for a path that could not be told from another without them.
func unquoted(path string) string {
	bare, err := strconv.Unquote(path)
	if err != nil || path[0] != '"' || !utf8.ValidString(bare) || strings.ContainsAny(bare, "\n\t") {
		return path
	}
	return bare
}
