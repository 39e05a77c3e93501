package config

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
)

// A Notice tells of a setting that does not do what its author may think. It never holds a value.
type Notice struct {
	Level   slog.Level
	Message string
	About   []string // The keys, or the file.
}

// Log writes the notice to log.
func (n Notice) Log(ctx context.Context, log *slog.Logger) {
	log.Log(ctx, n.Level, n.Message, "about", strings.Join(n.About, ","))
}

// note adds a notice about the names, if there are any, or adds them to one that says the same.
func (l *loader) note(level slog.Level, message string, names ...string) {
	for _, name := range names {
		i := slices.IndexFunc(l.notices, func(n Notice) bool { return n.Message == message })
		switch {
		case i < 0:
			l.notices = append(l.notices, Notice{level, message, []string{name}})
		case !slices.Contains(l.notices[i].About, name):
			l.notices[i].About = append(l.notices[i].About, name)
		}
	}
}

// noteIgnored reports whether base, which is name without any prefix, is a key that means nothing here.
func (l *loader) noteIgnored(name, base string) bool {
	family := findIgnored(base)
	if family != nil {
		l.note(slog.LevelInfo, "settings have no effect, because "+family.because, name)
	}
	l.kerberos = l.kerberos || base == "sasl.kerberos.service.name"
	return family != nil
}

var (
	keyForm = regexp.MustCompile(`^[a-z][a-z0-9_-]*(\.[a-z0-9_-]+)+$|^(KAFKA|KLAMM)(_[A-Z0-9]+)+$`)

	// soundsProtective finds the variables of other container images whose loss someone would want to hear of.
	soundsProtective = regexp.MustCompile(`(^|\.)(ssl|tls|sasl|jaas|acls?|security|secret|auth\w*|users?|passwords?|certificate|credentials)(\.|$)`)
)

// protectiveKeys are those in whose names a slip would leave a node more open than its owner thinks.
func protectiveKeys() []key {
	d := new(draft)
	return slices.Concat(withOwnNames(slices.Concat(d.betweenNodesKeys(), d.loginKeys(), d.aclKeys())), scopedKeys(), new(Live).keys()[1:])
}

func misspelled(name, best string) error {
	return fmt.Errorf("%.200q is no setting, and is too like %s to be ignored; correct it, or remove it", name, best)
}

func (l *loader) takeUnknown(name string, s setting) error {
	best, likely := nearestAtBroker(l.table, name)
	switch {
	case likely && findKey(protectiveKeys(), best) != nil:
		return misspelled(name, best)
	case !likely && s.rank == fromKafkaVariable && soundsProtective.MatchString(name):
		l.note(slog.LevelWarn, "variables that name no setting are ignored, and protect nothing", s.origin)
	case !likely && s.rank == fromKafkaVariable:
	case !likely && s.rank == fromFile && !keyForm.MatchString(name): // It may be part of a password or a private key.
		l.note(slog.LevelWarn, "ignored lines that name no setting; they are not shown, in case they hold a secret", s.origin)
	default:
		l.note(slog.LevelWarn, "unknown setting ignored; the nearest known one is "+best, name)
	}
	return nil
}

// noteOverruled tells of a key that is set under two names that disagree.
func (l *loader) noteOverruled(k key) {
	var winner *candidate
	for c := range k.candidates(layers{static: l.static}) {
		switch {
		case winner == nil:
			winner = &c
		case c.name != winner.name && c.source == winner.source && c.text != winner.text:
			l.note(slog.LevelWarn, "settings have no effect, because "+winner.name+" is set too", c.name)
		}
	}
}

func (l *loader) noteSurprises() {
	l.noteClusterSurprises()
	l.noteFalseSafety()
	if !l.IsSet("listeners") && len(l.advertised) > 0 {
		l.note(slog.LevelWarn, "only clients on this host can connect until listeners is set too", "advertised.listeners")
	}
	for _, k := range idleTopicKeys() {
		for _, a := range k.broker {
			if l.IsSet(a.name) {
				l.note(slog.LevelInfo, "settings are described to clients but have no effect", a.name)
			}
		}
	}
}
