package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const providersKey = "config.providers"

var (
	// reference is ${PROVIDER:KEY} or ${PROVIDER:PATH:KEY} (KIP-297). The key follows the last colon, so that a path may name a drive.
	reference = regexp.MustCompile(`\$\{([^}:]*):(?:([^}]*):)?([^}:]*)\}`)

	// placeholder is also what a shell or a template should have replaced.
	placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

	errPlaceholder = errors.New("holds a ${...} placeholder that nothing has replaced; write the value itself")
)

// providerKinds is keyed by Kafka's classes, and by the names that need no class.
var providerKinds = map[string]string{
	"org.apache.kafka.common.config.provider.FileConfigProvider": "file", "file": "file",
	"org.apache.kafka.common.config.provider.DirectoryConfigProvider": "directory", "directory": "directory", "dir": "directory",
	"org.apache.kafka.common.config.provider.EnvVarConfigProvider": "env", "env": "env",
}

// providerParams are the keys that may follow config.providers.NAME.
var providerParams = []string{"class", "param.allowed.paths", "param.allowlist.pattern"}

func providerKeys() []key {
	return []key{{
		name: providersKey, value: list{"NAME, ...", keep(new([]string))},
		doc: "The providers that [references](#secrets-kept-elsewhere) in other values may name.",
	}}
}

func isProviderParam(name string) bool {
	return slices.ContainsFunc(providerParams, func(param string) bool { return matches(providersKey+".*."+param, name) })
}

// expand replaces the references in a value. What it puts in is not looked at again, so a secret may hold anything.
// Its errors quote no part of a secret's value, since what looks like a reference may be a password.
func (l *loader) expand(text string, secret bool) (string, error) {
	if secret && placeholder.MatchString(reference.ReplaceAllString(text, "")) {
		return "", errPlaceholder
	}
	var failure error
	text = reference.ReplaceAllStringFunc(text, func(ref string) string {
		parts := reference.FindStringSubmatch(ref)
		if !slices.Contains(splitList(l.settings[providersKey].text), parts[1]) {
			failure = cmp.Or(failure, errors.New("holds a ${...} placeholder whose provider is not in "+providersKey+"; add file, directory or env to that, or write the value itself"))
			return ""
		}
		value, err := l.provide(parts[1], parts[2], parts[3], secret)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("refers to %.300q, which cannot be resolved: %w", ref, err))
		}
		return value
	})
	return text, failure
}

func (l *loader) provide(provider, path, name string, secret bool) (string, error) {
	param := func(name string) string {
		return strings.TrimSpace(l.settings[providersKey+"."+provider+"."+name].text)
	}
	kind := providerKinds[cmp.Or(param("class"), provider)]
	switch kind {
	case "":
		return "", fmt.Errorf("%s; set %s.%s.class to Kafka's FileConfigProvider, DirectoryConfigProvider or EnvVarConfigProvider", noJava, providersKey, provider)
	case "env":
		return l.provideVariable(path, name, param("param.allowlist.pattern"))
	case "directory":
		if name != filepath.Base(name) {
			return "", errors.New("the key must be the name of a file in the folder")
		}
		path = filepath.Join(path, name)
	}
	if allowed := splitList(param("param.allowed.paths")); len(allowed) > 0 && !slices.ContainsFunc(allowed, func(dir string) bool { return within(dir, path) }) {
		return "", errors.New("the provider's allowed.paths does not have it")
	}
	if secret {
		l.noteIfExposed(path)
	}
	if kind == "directory" {
		text, err := readText(path)
		return strings.TrimSpace(text), err
	}
	values, err := ReadProperties(path)
	text, ok := values[name]
	if err == nil && !ok {
		err = errors.New("the file has no such key")
	}
	return text, err
}

func (l *loader) provideVariable(path, name, allowed string) (string, error) {
	pattern, err := regexp.Compile("^(?:" + cmp.Or(allowed, ".*") + ")$")
	text, ok := l.variables[name]
	switch {
	case err != nil:
		return "", fmt.Errorf("the provider's allowlist.pattern: %w", err)
	case path != "":
		return "", errors.New("a variable has no path")
	case !pattern.MatchString(name):
		return "", errors.New("the provider's allowlist.pattern does not match it")
	case !ok:
		return "", errors.New("the variable is not set")
	}
	return text, nil
}

// within reports whether path is dir, or is under it.
func within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}
