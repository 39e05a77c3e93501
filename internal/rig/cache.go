package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// Install returns a folder in the user's cache, which fill populates unless an
// earlier call with the same name and recipe did. The recipe is any text that
// determines the contents, such as a lock file. The folder appears whole or
// not at all, so fill works in a temporary one and must not record its path.
func Install(name, recipe string, fill func(dir string) error) (string, error) {
	dir, err := cachePath(name, recipe)
	if err != nil {
		return "", err
	}
	if exists(dir) {
		return dir, nil
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(draft)
	if err := fill(draft); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	// Another process may have finished the same work first.
	if err := os.Rename(draft, dir); err != nil && !exists(dir) {
		return "", err
	}
	return dir, nil
}

// cachePath names an entry of the cache, and creates the folder above it.
func cachePath(name, recipe string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	cache = filepath.Join(cache, "klamm")
	sum := sha256.Sum256([]byte(recipe))
	return filepath.Join(cache, fmt.Sprintf("%s-%x", name, sum[:6])), os.MkdirAll(cache, 0o750)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
