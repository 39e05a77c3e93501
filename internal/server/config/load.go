package config

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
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

// Load reads and checks the settings. Its error names every value that it refuses.
func Load(sources Sources) (*Config, []Notice, error) {
	settings, err := sources.read()
	if err != nil {
		return nil, nil, err
	}
	return load(settings)
}

// A loader sorts settings into those that take effect, those that are noted and those that are refused.
type loader struct {
	draft
	topic   Topic // The defaults of topics.
	tuning  tuning
	table   []key
	notices []Notice
}

func load(settings map[string]setting) (*Config, []Notice, error) {
	l := &loader{}
	l.static = map[string]string{}
	l.table = slices.Concat(l.keys(), l.tuning.keys(), l.topic.keys(), l.groups.defaults.keys())

	var errs []error
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		s := settings[name]
		err := l.take(name, s)
		if err != nil && s.origin != "" {
			err = fmt.Errorf("%s: %w", s.origin, err)
		}
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, nil, err
	}
	for _, k := range l.table {
		k.resolve(layers{static: l.static})
		l.noteOverruled(k)
	}
	if err := errors.Join(l.joinListeners(), l.checkQuorum(), l.checkCordon(l.tuning.cordoned), l.reconcile(), l.topic.check()); err != nil {
		return nil, nil, err
	}
	l.noteSurprises()
	c := l.Config
	return &c, l.notices, nil
}

func (l *loader) take(name string, s setting) error {
	text := strings.TrimSpace(s.text)
	if name == "broker.id" && text == "-1" { // Kafka's way of leaving it unset.
		return nil
	}
	if k, a := findAlias(l.table, name); k != nil {
		l.static[name] = text
		return k.checkBroker(a, text)
	}
	if err := refuseInDisguise(name, text); err != nil {
		return err
	}
	if family := findIgnored(name); family != nil {
		l.note(slog.LevelInfo, "settings have no effect, because "+family.because, name)
		if family.secret {
			l.secrets = append(l.secrets, name)
		}
		return nil
	}
	l.noteUnknown(name, s)
	return nil
}

// refuseInDisguise catches other spellings of the protections that refusedKeys lists.
func refuseInDisguise(name, text string) error {
	if name == "log.cleaner.threads" && text == "0" {
		return invalid(name, text, errors.New("cannot be honoured, because klamm always compacts the topics that ask for it; remove the setting"))
	}
	for _, k := range refusedKeys() {
		if matches("listener.name.*."+k.name, name) {
			if _, err := k.value.set(text); err != nil {
				return invalid(k.name+" of a listener", text, err)
			}
		}
	}
	return nil
}

// reconcile checks the keys that depend on each other.
func (l *loader) reconcile() error {
	errs := []error{l.groups.check(l.static, nil)}
	l.NodeIDSet = l.IsSet("node.id") || l.IsSet("broker.id")
	if l.GroupMinSessionTimeout > l.GroupMaxSessionTimeout {
		errs = append(errs, errors.New("group.min.session.timeout.ms must not be above group.max.session.timeout.ms"))
	}
	if !l.IsSet("default.replication.factor") {
		l.DefaultReplicationFactor = 0
	}
	for prefix, topic := range l.InternalTopics.byPrefix() {
		if !l.IsSet(prefix + ".replication.factor") {
			topic.ReplicationFactor = 0
		}
	}
	switch largest := int64(l.SocketRequestMaxBytes); {
	case l.QueuedMaxRequestBytes <= 0:
		l.QueuedMaxRequestBytes = maxLong
	case l.QueuedMaxRequestBytes >= largest:
	case l.IsSet("queued.max.request.bytes"):
		errs = append(errs, fmt.Errorf("queued.max.request.bytes must be at least socket.request.max.bytes, which is %d", largest))
	default:
		l.QueuedMaxRequestBytes = largest
		l.static["queued.max.request.bytes"] = l.static["socket.request.max.bytes"]
	}
	return errors.Join(errs...)
}

// note adds a notice, or adds the name to one that says the same.
func (l *loader) note(level slog.Level, message, name string) {
	for i := range l.notices {
		if n := &l.notices[i]; n.Message == message {
			n.About = slices.Compact(append(n.About, name))
			return
		}
	}
	l.notices = append(l.notices, Notice{level, message, []string{name}})
}

func (l *loader) noteUnknown(name string, s setting) {
	best, likely := nearestAtBroker(l.table, name)
	switch {
	case likely || (!s.foreign && !s.stray):
		l.note(slog.LevelWarn, "unknown setting ignored; the nearest known one is "+best, name)
	case s.stray:
		l.note(slog.LevelWarn, "ignored lines that name no setting; they are not shown, in case they hold a secret", s.origin)
	}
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
