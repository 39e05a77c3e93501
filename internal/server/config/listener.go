package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Listener is a place where the node accepts clients or other nodes.
type Listener struct {
	Name string // In upper case.
	Host string // Empty means every interface, and "localhost" both 127.0.0.1 and, if it exists, ::1.
	Port int    // 0 picks a free port.

	Controller bool // controller.listener.names has it.

	TLS  *TLS  // Nil if its protocol has none.
	SASL *SASL // Nil if its protocol has none.

	// What clients are told. Where one is empty or 0, tell each client the host or port that it reached.
	AdvertisedHost string
	AdvertisedPort int
}

const plaintext = "PLAINTEXT"

var (
	securityProtocols = []string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}
	endpointForm      = regexp.MustCompile(`^([\w-]+)://([\w.%:\[\]-]+)$`)
)

// An endpoint is one item of listeners or advertised.listeners.
type endpoint struct {
	name, host string
	port       int
}

func endpoints(to *[]endpoint) value {
	return list{"NAME://HOST:PORT, ...", func(items []string) error {
		var all []endpoint
		for _, item := range items {
			e, ok := parseEndpoint(item)
			if !ok {
				return errors.New("must be NAME://HOST:PORT with commas between, such as PLAINTEXT://localhost:9092")
			}
			if slices.ContainsFunc(all, e.sameName) {
				return fmt.Errorf("names %s twice; give each listener its own name", e.name)
			}
			all = append(all, e)
		}
		*to = all
		return nil
	}}
}

func parseEndpoint(text string) (endpoint, bool) {
	match := endpointForm.FindStringSubmatch(text)
	if match == nil {
		return endpoint{}, false
	}
	host, portText, err := net.SplitHostPort(match[2])
	if err != nil {
		return endpoint{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	return endpoint{strings.ToUpper(match[1]), host, int(port)}, err == nil
}

func (e endpoint) sameName(other endpoint) bool { return e.name == other.name }

func (d *draft) setProtocols(pairs []string) error {
	d.protocols = map[string]string{}
	for _, pair := range pairs {
		name, protocol, _ := strings.Cut(strings.ToUpper(pair), ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if !slices.Contains(securityProtocols, protocol) {
			return fmt.Errorf("must be NAME:PROTOCOL with commas between, where PROTOCOL is one of %s", strings.Join(securityProtocols, ", "))
		}
		if _, twice := d.protocols[name]; twice {
			return fmt.Errorf("gives %.200q two protocols", name)
		}
		d.protocols[name] = protocol
	}
	return nil
}

func (d *draft) setControllerListeners(names []string) error {
	d.controllerListeners = splitList(strings.ToUpper(strings.Join(names, ",")))
	return nil
}

// joinListeners makes Listeners from the keys that describe them.
func (d *draft) joinListeners() error {
	var forControllers []Listener
	for _, e := range d.listeners {
		l := Listener{Name: e.name, Host: e.host, Port: e.port, Controller: slices.Contains(d.controllerListeners, e.name)}
		if l.Controller {
			forControllers = append(forControllers, l)
		} else {
			d.Listeners = append(d.Listeners, l)
		}
	}
	if err := cmp.Or(d.checkProtocols(), d.checkRoles(d.Listeners, forControllers)); err != nil {
		return err
	}
	if voter, ok := d.ownVoter(); ok && len(forControllers) > 0 {
		first := &forControllers[0]
		first.AdvertisedHost, first.AdvertisedPort, _ = splitAddress(voter.Address)
	}
	d.Listeners = append(d.Listeners, forControllers...)
	for _, e := range d.advertised {
		if err := d.advertise(e); err != nil {
			return err
		}
	}
	return d.chooseInterBrokerListener()
}

func (d *draft) checkRoles(forClients, forControllers []Listener) error {
	switch {
	case d.Broker && len(forClients) == 0:
		return errors.New("listeners has none for clients; add one such as PLAINTEXT://localhost:9092")
	case !d.Broker && len(forControllers) == 0:
		return errors.New("process.roles is controller, but listeners has none that controller.listener.names names; set them to such as CONTROLLER://localhost:9093 and CONTROLLER")
	case !d.Broker && len(forClients) > 0:
		return fmt.Errorf("process.roles is controller, which serves no clients, but listeners has %s; remove it, or add the broker role", forClients[0].Name)
	case !d.Controller && len(forControllers) > 0:
		return fmt.Errorf("process.roles is broker, but listeners has the controller listener %s; remove it, or add the controller role", forControllers[0].Name)
	}
	return nil
}

func (d *draft) chooseInterBrokerListener() error {
	if !d.Broker {
		d.dialsBrokersAt, d.InterBrokerListener = cmp.Or(strings.ToUpper(d.InterBrokerListener), d.interBrokerProtocol), ""
		if d.dialsBrokersAt != "" && d.protocolOf(d.dialsBrokersAt) == "" && d.ClusterSecret == "" {
			return fmt.Errorf("inter.broker.listener.name is %.200q, at which a controller reaches brokers; give it its protocol in listener.security.protocol.map", d.dialsBrokersAt)
		}
		return nil
	}
	name, protocol := strings.ToUpper(d.InterBrokerListener), d.interBrokerProtocol
	fitting := slices.DeleteFunc(slices.Clone(d.Listeners), func(l Listener) bool {
		return l.Controller || (name != "" && l.Name != name) || (protocol != "" && d.protocolOf(l.Name) != protocol)
	})
	switch {
	case len(fitting) > 0:
		namesake := slices.IndexFunc(fitting, func(l Listener) bool { return l.Name == cmp.Or(protocol, plaintext) })
		d.InterBrokerListener = fitting[max(namesake, 0)].Name
		d.dialsBrokersAt = d.InterBrokerListener
		return nil
	case protocol == "":
		return fmt.Errorf("inter.broker.listener.name is %.200q, but must be one of listeners that is not a controller's, such as %s", name, d.Listeners[0].Name)
	case name == "":
		return fmt.Errorf("security.inter.broker.protocol is %s, but listeners has none for brokers with that protocol; add one, or remove the setting", protocol)
	}
	return fmt.Errorf("inter.broker.listener.name is %.200q, which is not a %s listener as security.inter.broker.protocol says; keep one of the two", name, protocol)
}

// protocolOf returns a listener's protocol, or nothing if the settings give it none.
func (d *draft) protocolOf(listener string) string {
	if protocol, mapped := d.protocols[listener]; mapped || !slices.Contains(securityProtocols, listener) {
		return protocol
	}
	return listener
}

func (d *draft) isSecure(e endpoint) bool {
	protocol := d.protocolOf(e.name)
	return hasTLS(protocol) || hasSASL(protocol)
}

func (d *draft) checkProtocols() error {
	const remedy = "add %[1]s:PLAINTEXT, or such as %[1]s:SASL_SSL, to listener.security.protocol.map"
	for _, l := range d.Listeners {
		if d.protocolOf(l.Name) == "" {
			return fmt.Errorf("listener %[1]s has no protocol; "+remedy+", or name it in controller.listener.names", l.Name)
		}
	}
	// A broker has none of these itself, but dials them. As in Kafka, they are open by default only if all else is.
	for _, name := range d.controllerListeners {
		if d.protocolOf(name) == "" && slices.ContainsFunc(d.listeners, d.isSecure) {
			return fmt.Errorf("controller listener %[1]s has no protocol, and others are secured; "+remedy, name)
		}
	}
	return nil
}

// checkReplaced keeps --listen from putting an open listener in the place of secured ones.
func (d *draft) checkReplaced(listeners string) error {
	for _, item := range splitList(listeners) {
		if e, ok := parseEndpoint(item); ok && d.isSecure(e) {
			return fmt.Errorf("--listen would replace the secured listener %s by an open one; change listeners instead", e.name)
		}
	}
	return nil
}

func (d *draft) advertise(e endpoint) error {
	i := slices.IndexFunc(d.Listeners, func(l Listener) bool { return l.Name == e.name })
	if i < 0 && slices.Contains(d.controllerListeners, e.name) { // As when --listen has replaced a file's listeners.
		return nil
	}
	if i < 0 {
		return fmt.Errorf("advertised.listeners names %[1]s, but listeners does not; add %[1]s://HOST:PORT to listeners", e.name)
	}
	if ip, err := netip.ParseAddr(e.host); err == nil && ip.IsUnspecified() {
		return fmt.Errorf("advertised.listeners gives %s the host %s, which no client can dial; name a host that they can, or remove the setting", e.name, e.host)
	}
	d.Listeners[i].AdvertisedHost, d.Listeners[i].AdvertisedPort = e.host, e.port
	return nil
}
