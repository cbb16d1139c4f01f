package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// Load reads a file over the defaults. An empty path gives the defaults.
func Load(path string) (Config, error) {
	if path == "" {
		return Default(), nil
	}
	text, err := Read(path)
	if err != nil {
		return Config{}, err
	}
	return Parse(path, text)
}

// Read returns a file's text, for Parse.
func Read(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the configuration: %w: give --config a YAML file that you can read", err)
	}
	return text, nil
}

// Parse reads the text of the file at path over the defaults.
func Parse(path string, text []byte) (Config, error) {
	cfg := Default()
	root, err := parse(text)
	if err == nil && root != nil {
		err = cfg.read(value{node: root, line: root.Line})
	}
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return cfg, nil
}

// parse returns the file's one document, or nil if it has none.
func parse(text []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(text, err)
		case isNull(document.Content[0]): // A stray --- loses nothing.
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here: remove the --- and join the two", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

var parserMessage = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// syntaxError finds the line at fault. The parser names the line on which the
// enclosing block starts, or none, so the file is cut ever longer from there
// until it fails in the same way.
func syntaxError(text []byte, err error) error {
	var from int
	if found := parserMessage.FindStringSubmatch(err.Error()); found != nil {
		from, _ = strconv.Atoi(found[1]) // No number is 0.
	}
	var line, end int
	for content := range bytes.Lines(text) {
		line, end = line+1, end+len(content)
		if line < from {
			continue
		}
		if cut := yaml.Unmarshal(text[:end], new(yaml.Node)); cut != nil && cut.Error() == err.Error() {
			from = line
			break
		}
	}
	return fmt.Errorf("line %d: not valid YAML (%s): indent with spaces, close quotes and brackets, quote text that has punctuation, and save as UTF-8",
		max(from, 1), parserMessage.ReplaceAllString(err.Error(), ""))
}
