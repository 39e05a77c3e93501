package client

import (
	"fmt"
	"io"
	"runtime/debug"
)

func (p *Producer) closeHook(hook any) {
	defer p.survive("Close", hook)
	if closer, ok := hook.(io.Closer); ok {
		if err := closer.Close(); err != nil {
			p.logHookFailure("Close", hook, err)
		}
	}
}

// survive, when deferred, logs a panic in the user's code and goes on.
func (p *Producer) survive(hook string, owner any) {
	if cause := recover(); cause != nil {
		p.logHookFailure(hook, owner, hookPanic(cause))
	}
}

func hookPanic(cause any) error { return fmt.Errorf("panic: %v\n%s", cause, debug.Stack()) }

func (p *Producer) logHookFailure(hook string, owner any, err error) {
	p.logger.Error("a producer's hook failed", "hook", hook, "type", fmt.Sprintf("%T", owner), "error", err)
}
