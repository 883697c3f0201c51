from betheopt.conic.internals import indicator_of as indicator_of
