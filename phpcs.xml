<?xml version="1.0"?>
<ruleset name="redis_shard">
    <file>bench</file>
    <file>bin</file>
    <file>cli</file>
    <file>examples</file>
    <file>laravel</file>
    <file>packaging</file>
    <file>php-tests</file>
    <file>stubs</file>
    <!-- While a phpt test runs, its code lies beside it in a .php file. -->
    <exclude-pattern>php-tests/(?!support/)*\.php$</exclude-pattern>
    <arg name="extensions" value="php,phpt/php"/>
    <rule ref="PSR12"/>

    <!-- A phpt file starts and ends with sections that are not PHP, and declares its helpers beside its code. -->
    <rule ref="PSR12.Files.FileHeader.HeaderPosition">
        <exclude-pattern>*.phpt</exclude-pattern>
    </rule>
    <rule ref="PSR1.Files.SideEffects">
        <exclude-pattern>*.phpt</exclude-pattern>
        <exclude-pattern>php-tests/support/bootstrap.php</exclude-pattern>
    </rule>
    <!-- The contract's names: two global classes, and phpredis's methods such as sort_ro() and _prefix(). -->
    <rule ref="PSR1.Classes.ClassDeclaration">
        <exclude-pattern>*.phpt</exclude-pattern>
        <exclude-pattern>stubs/*</exclude-pattern>
    </rule>
    <rule ref="PSR1.Methods.CamelCapsMethodName">
        <exclude-pattern>stubs/*</exclude-pattern>
    </rule>
    <rule ref="PSR2.Methods.MethodDeclaration.Underscore">
        <exclude-pattern>stubs/*</exclude-pattern>
    </rule>
</ruleset>
