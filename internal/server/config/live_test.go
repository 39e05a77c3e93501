package config

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-io/klamm/internal/server/vfs"
)

func TestLimitsThatAreNotSetFollowTheOthers(t *testing.T) {
	c := Default()
	live := c.Live(Dynamic{})
	if live.MaxConnections != min(65_536, vfs.DescriptorLimit()/2) || live.MaxConnectionRate != maxInt || live.IOThreads != 8 {
		t.Errorf("got %+v", live)
	}
	wantEqual(t, *find(t, c.DescribeBroker(Dynamic{}), "max.connections").Value, strconv.Itoa(live.MaxConnections))
	for settings, want := range map[string]int{"max.connections=100": 75, "max.connections=0": 1, "max.connections=" + noLimit: maxInt} {
		wantEqual(t, c.Live(Dynamic{Cluster: pairs(settings)}).MaxConnectionsPerIP, want)
	}
}

func TestLiveTakesTheStrongestLayer(t *testing.T) {
	c := withText(t, onSSL+"ssl.keystore.password=a\nmax.connections=10\nlistener.name.ssl.max.connection.creation.rate=5\n"+
		"max.connections.per.ip.overrides=db.example:1, [::1]:2,2001:db8::1:0")
	if c.Live(Dynamic{}).Listeners["SSL"].TLS != c.Listeners[0].TLS {
		t.Error("TLS seems to have changed")
	}
	live := c.Live(Dynamic{Cluster: pairs("max.connections=20 num.io.threads=4"), Broker: pairs("num.io.threads=6 " + forSSL + "keystore.location=new")})
	renewed := *c.Listeners[0].TLS
	renewed.Keystore.Location = "new"
	wantEqual(t, live, Live{
		IOThreads: 6, MaxConnections: 20, MaxConnectionsPerIP: 15, MaxConnectionRate: maxInt,
		PerIPOverrides: map[string]int{"db.example": 1, "::1": 2, "2001:db8::1": 0},
		Listeners:      map[string]LiveListener{"SSL": {MaxConnections: maxInt, MaxConnectionRate: 5, TLS: &renewed}},
	})
	wantEqual(t, c.Listeners[0].TLS.Keystore.Location, "k")
}

func TestEditsThatANodeRefuses(t *testing.T) {
	c := withText(t, onSSL+"listeners=SSL://:1,PLAINTEXT://:2")
	for _, test := range []struct {
		broker       int32
		change, want string
	}{
		{1, "num.io.threads=17", "halve or double"},
		{-1, "num.io.threads=3", "halve or double"},
		{1, "max.connections.per.ip=0", "lets nobody in"},
		{-1, "listener.name.other.max.connections=1", "no listener OTHER"},
		{-1, forSSL + "keystore.password=SECRET", "set it for one broker"},
		{2, forSSL + "keystore.password=SECRET", "ask that broker"},
		{1, "listener.name.plaintext.ssl.key.password=SECRET", "has no TLS"},
		{1, forSSL + "keystore.password=${file:/a:SECRET}", "placeholder"},
		{1, forSSL + "keystore.password=SECRET\xff", "not valid text"},
		{1, "cluster.secret=SECRET", "restart"},
	} {
		name, text, _ := strings.Cut(test.change, "=")
		_, err := c.CheckEdit(Dynamic{}, BrokerEdit{Broker: test.broker, Changes: []Change{{name, opSet, &text}}})
		if wantError(t, test.change, err, test.want); !errors.Is(err, kerr.InvalidRequest) {
			t.Errorf("%s: got %v, want INVALID_REQUEST", test.change, err)
		}
		wantNoSecret(t, err)
	}
}

func TestEditNamesTheStoresToTry(t *testing.T) {
	c, location := withText(t, onSSL), forSSL+"keystore.location"
	dyn := Dynamic{Broker: pairs(location + "=new num.io.threads=16")}
	for i, test := range []struct {
		edit BrokerEdit
		want []string
	}{
		{BrokerEdit{Broker: 1, Changes: []Change{{"num.io.threads", opSet, new("32")}}}, nil},
		{BrokerEdit{Broker: 1, Changes: []Change{{location, opSet, new("new")}}}, []string{"SSL"}},
		{BrokerEdit{Broker: 1, Changes: []Change{{location, opDelete, nil}}}, []string{"SSL"}},
		{BrokerEdit{Broker: 1, Replace: true}, []string{"SSL"}},
		{BrokerEdit{Broker: 2, Changes: []Change{{location, opDelete, nil}}}, nil}, // The way out for a broker that is down.
	} {
		touched, err := c.CheckEdit(dyn, test.edit)
		if got := slices.Sorted(maps.Keys(touched)); err != nil || !slices.Equal(got, test.want) {
			t.Errorf("case %d: got %v, %v", i, got, err)
		}
	}
}
