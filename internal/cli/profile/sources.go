package profile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

func (st Store) gather(flags *pflag.FlagSet, env []string) (settings, error) {
	variables, variablesErr := readVariables(env)
	given, flagsErr := readFlags(flags)
	if err := cmp.Or(flagsErr, variablesErr); err != nil {
		return nil, err
	}
	name, err := st.choose(variables, given)
	if err != nil {
		return nil, err
	}
	if name.text == "" {
		delete(variables, profileName)
		return withoutProfile(variables, given)
	}
	saved, err := st.read(name.text)
	if err != nil {
		return nil, name.errorf("%w", err)
	}
	saved[profileName] = name
	return overProfile(saved, variables, given), nil
}

func withoutProfile(variables, given settings) (settings, error) {
	sources := []settings{variables, given}
	for i, source := range slices.Backward(sources) {
		path, named := source[commandConfig]
		if !named {
			continue
		}
		file, err := readProperties(path.text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path.origin, err)
		}
		if other, ok := merge(sources[i:])[user]; ok && file[user].text != "" && other.text != file[user].text {
			delete(file, password) // It is somebody else's.
		}
		sources = slices.Insert(sources, i, file)
		break
	}
	all := settings{brokers: {text: defaultBrokers, origin: "--brokers"}}
	all.override(merge(sources))
	return all, nil
}

// merge takes the weakest source first.
func merge(sources []settings) settings {
	all := settings{}
	for _, source := range sources {
		all.override(source)
	}
	return all
}

func readFlags(flags *pflag.FlagSet) (settings, error) {
	s := settings{}
	for _, o := range options {
		flag := flags.Lookup(o.flag())
		if !flag.Changed {
			continue
		}
		if flag.Value.String() == "" { // Most likely a shell variable that is not set.
			return nil, fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
		s[o.key] = value{text: flag.Value.String(), origin: "--" + flag.Name, inFile: o.secret || o.key.isPath()}
	}
	return s, nil
}

// NewPasswordVariable holds the password that a user is to be given.
const NewPasswordVariable = variablePrefix + "NEW_PASSWORD"

// readVariables takes an empty variable for one that is not set.
func readVariables(env []string) (settings, error) {
	variables := map[string]string{}
	for _, pair := range env {
		name, text, _ := strings.Cut(pair, "=")
		if text != "" && name != NewPasswordVariable && (name == brokersVariable || strings.HasPrefix(name, variablePrefix)) {
			variables[name] = text
		}
	}
	s := settings{}
	var errs []error
	take := func(k key, name string, inFile bool) {
		if text, ok := variables[name]; ok {
			if other, twice := s[k]; twice {
				errs = append(errs, fmt.Errorf("both %s and %s are set; keep one", other.origin, name))
			}
			s[k] = value{text: text, origin: name, inFile: inFile}
			delete(variables, name)
		}
	}
	for _, o := range options {
		if take(o.key, o.key.variable(), o.key.isPath()); o.secret {
			take(o.key, key(o.flag()).variable(), true)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		errs = append(errs, fmt.Errorf("the variable %s means nothing; each is named for a flag, as %s is for --%s", name, ca.variable(), ca))
	}
	return s, errors.Join(errs...)
}

// NamingVariable returns a variable in env that names a cluster, and so sets the current profile aside.
func NamingVariable(env []string) string {
	variables, _ := readVariables(env) // A command that connects reports it.
	v, _ := variables.first(profileName, brokers, commandConfig)
	return v.origin
}
