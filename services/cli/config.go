package cli

import (
	"log/slog"
	"path/filepath"

	"github.com/belay-run/belay/pkg/config"
)

func (a *app) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelWarn}
	if a.json {
		return slog.New(slog.NewJSONHandler(a.err, options))
	}
	return slog.New(slog.NewTextHandler(a.err, options))
}

// loadConfig also returns the file's absolute path, if there is a file.
func loadConfig(file string) (cfg config.Config, path string, err error) {
	if cfg, err = config.Load(file); err != nil {
		return cfg, "", usage("%v", err)
	}
	if file != "" {
		path, err = filepath.Abs(file)
	}
	return cfg, path, err
}
